"""Any timm model as a feature extractor, and back into a plain timm classifier."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

import timm
import torch
from timm.models import load_model_config_from_hf, parse_model_name
from timm.models._hub import load_model_config_from_path
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.checkpoint import checkpoint

from mdlt_timm.config.resolve import ResolvedModel
from mdlt_timm.config.schema import LoRA
from mdlt_timm.errors import UserError, unknown
from mdlt_timm.models import digits_cnn  # noqa: F401  (registers itself)
from mdlt_timm.models.classifier import Classifier

if TYPE_CHECKING:
    from mdlt_timm.models.lora import Adapters


@contextmanager
def blamed_on(name: str, mend: str) -> Iterator[None]:
    """timm and the Hub raise every kind of error for a model that is missing or doesn't fit its arguments."""
    try:
        yield
    except (UserError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0][:200].rstrip(".")
        raise UserError(f"the model {name} cannot be used: {reason}. {mend}") from error


def describe(name: str) -> dict[str, Any]:
    """timm's pretrained configuration for a name, `local-dir:` or `hf-hub:`, without loading the weights."""
    with blamed_on(name, "Check the name or path and, for a private repository, `hf auth login`."):
        source, identifier = parse_model_name(name)
        if source:
            read = load_model_config_from_path if source == "local-dir" else load_model_config_from_hf
            return read(identifier)[0]
    known = [*timm.list_models(), *timm.list_pretrained()]
    if name not in known:
        raise unknown("model", name, known)
    described = timm.get_pretrained_cfg(name)
    return described.to_dict() if described else {"input_size": (3, 224, 224)}


def create(name: str, **arguments: Any) -> Any:
    mend = "Check --image-size and model.args, or the connection; --no-pretrained needs no weights."
    with blamed_on(name, mend):
        return timm.create_model(name, **arguments)


class Backbone(nn.Module):
    """A timm classifier with its classifier taken out: images [n, 3, S, S] → features [n, width].

    Taking it out, rather than asking timm for a model without one, keeps the rest exactly as the export will have it.
    """

    def __init__(self, model: Any, image_size: int, *, frozen_statistics: bool = True) -> None:
        super().__init__()
        self.model, self.image_size, self.frozen_statistics = model, image_size, frozen_statistics
        self.mean, self.deviation = (tuple(model.pretrained_cfg[key]) for key in ("mean", "std"))
        self.noise = torch.rand(2, 3, image_size, image_size, generator=torch.Generator().manual_seed(0))
        self._classifier = Classifier(model.eval(), self.noise[0])
        self.piece: int | None = None  # the most images whose activations are held at once
        self.adapters: Adapters | None = None
        self._compiled: list[Any] = []  # in a list, so as not to be a submodule
        with torch.no_grad():
            self.width: int = self.eval()(self.noise).shape[1]

    @classmethod
    def from_settings(cls, settings: ResolvedModel, classes: int) -> Self:
        sized = {"img_size": settings.image_size} if describe(settings.name).get("fixed_input_size") else {}
        model = create(settings.name, pretrained=settings.pretrained, **{**sized, **settings.args}, num_classes=classes)
        with blamed_on(settings.name, f"Try another --image-size than {settings.image_size}, or another model."):
            backbone = cls(model, settings.image_size, frozen_statistics=settings.batchnorm != "train")
        if settings.lora:
            backbone._add_lora(settings.lora)
        return backbone

    def forward(self, images: Tensor) -> Tensor:
        if not (self.training and torch.is_grad_enabled()):  # passes have many batch sizes, and would each be compiled
            return self.model(images).flatten(1)
        if self.piece is None or len(images) <= self.piece:
            return (self._compiled[0] if self._compiled else self.model)(images).flatten(1)
        # Each piece's activations are computed again in the backward pass. Those of the last, which comes first there,
        # are kept.
        *early, last = images.tensor_split(math.ceil(len(images) / self.piece))
        features = [checkpoint(self.model, piece, use_reentrant=False) for piece in early]
        return torch.cat([*features, self.model(last)]).flatten(1)

    def activation_bytes(self) -> int:
        """What the backward pass keeps of each image, in fp32."""

        def kept(images: Tensor) -> int:
            storages = {}

            def note(tensor: Tensor) -> Tensor:
                storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
                return tensor.detach()

            with saved_tensors_hooks(note, lambda tensor: tensor):
                features = self.eval()(images.clone())  # held, so that no address is used twice
            return sum(storages.values()) + features.nbytes

        return max(1, kept(self.noise) - kept(self.noise[:1]))  # the weights are in both

    def compile_training(self, graphs: bool) -> None:
        self._compiled = [torch.compile(self.model, dynamic=False, mode="reduce-overhead" if graphs else None)]

    def batchnorms(self) -> list[_BatchNorm]:
        return [module for module in self.modules() if isinstance(module, _BatchNorm)]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.batchnorms() if self.frozen_statistics else ():
            module.eval()
        return self

    @torch.no_grad()
    def measure_statistics(self, images: Tensor) -> None:
        """Frozen at their initial 0 and 1, the statistics of an untrained model would normalise nothing."""
        self.eval()
        momenta = {module: module.momentum for module in self.batchnorms()}
        for module in momenta:
            module.train().momentum = 1.0
        self(images)
        for module, momentum in momenta.items():
            module.eval().momentum = momentum

    def freeze_unused(self) -> None:
        """DDP waits for a gradient of every parameter that asks for one."""
        for parameter in self._unused([parameter for parameter in self.parameters() if parameter.requires_grad]):
            parameter.requires_grad_(False)
        if self.adapters:
            self.adapters.check(self._unused)

    def _unused(self, parameters: list[nn.Parameter]) -> list[nn.Parameter]:
        gradients = torch.autograd.grad(self.eval()(self.noise).sum(), parameters, allow_unused=True)
        return [parameter for parameter, gradient in zip(parameters, gradients, strict=True) if gradient is None]

    @torch.no_grad()
    def continue_from(self, saved: dict[str, Tensor]) -> None:
        """Before `freeze_unused`: train the same parameters as the run that `saved` this state dict."""
        if self.adapters:
            weights = {name.removeprefix("model."): tensor for name, tensor in saved.items()}
            self.adapters.continue_from(weights, lambda: self.eval()(self.noise))

    def checkpoint_activations(self) -> None:
        with blamed_on(self.model.pretrained_cfg["architecture"], "Leave out --activation-checkpointing."):
            self.model.set_grad_checkpointing(True)

    def own_head(self) -> dict[str, Tensor]:
        """The classifier that was taken out, folded."""
        return self._classifier.folded(self.width)

    def _add_lora(self, settings: LoRA) -> None:
        from mdlt_timm.models.lora import Adapters  # peft takes seconds to import

        self.adapters = Adapters(self.model, settings)

    @torch.no_grad()
    def plain(self, weight: Tensor, bias: Tensor) -> Any:
        """A copy as a plain timm model on the CPU, with LoRA merged and logits = weight·features + bias."""
        model = self.adapters.merged() if self.adapters else copy.deepcopy(self.model)
        model = model.cpu().to(memory_format=torch.contiguous_format).eval()
        weight, bias = weight.cpu(), bias.cpu()
        expected = model(self.noise).flatten(1) @ weight.T + bias
        self._classifier.put_back(model, weight, bias)
        logits = model(self.noise)
        if logits.shape != expected.shape or (logits - expected).abs().max() > 1e-3 * (1 + expected.abs().max()):
            raise UserError("this model's classifier is not one linear map, so it could not be exported. Use another.")
        return model
