"""The small network of the Digits-MLT protocol. Importing this module adds it to timm as `digits_cnn`."""

from typing import Any

from timm.models import build_model_with_cfg, generate_default_cfgs, register_model
from torch import Tensor, nn

NAME = "digits_cnn"
_INPUT = {"input_size": (3, 28, 28), "mean": (0.5,) * 3, "std": (0.5,) * 3, "crop_pct": 1.0}
default_cfgs = generate_default_cfgs({NAME: {**_INPUT, "first_conv": "layers.0", "classifier": "fc"}})


class DigitsCNN(nn.Module):
    def __init__(self, num_classes: int = 10, in_chans: int = 3) -> None:
        super().__init__()
        self.num_classes, self.in_chans = num_classes, in_chans
        self.num_features = self.head_hidden_size = 128
        self.layers = nn.Sequential()
        for inputs, outputs, stride in ((in_chans, 64, 1), (64, 128, 2), (128, 128, 1), (128, 128, 1)):
            self.layers += nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.ReLU(), nn.GroupNorm(8, outputs))
        self.fc = nn.Linear(128, num_classes)

    def get_classifier(self) -> nn.Module:
        return self.fc

    def forward(self, images: Tensor) -> Tensor:
        return self.fc(self.layers(images).mean((2, 3)))


@register_model
def digits_cnn(pretrained: bool = False, **kwargs: Any) -> DigitsCNN:
    return build_model_with_cfg(DigitsCNN, NAME, pretrained, **kwargs)
