"""Adapters train whether a model calls a layer or reads its weight."""

import pytest
import timm
import torch
import torch.nn.functional as F

from mdlt_timm.config.resolve import ResolvedModel
from mdlt_timm.errors import UserError
from mdlt_timm.models.backbone import Backbone
from tests import tiny
from tests.training.interrupting import assert_same_run, stop_at

SMALL = {"depth": 1, "embed_dim": 48, "num_heads": 2}
READ_WEIGHTS = {
    "eva02_tiny_patch14_224": (28, SMALL),
    "beit_base_patch16_224": (32, SMALL),
    "swinv2_tiny_window8_256": (64, {"depths": [1] * 4, "embed_dim": 24}),
    "mobilevitv2_050": (64, {}),
}


def adapted(name, size, arguments):
    torch.manual_seed(0)
    settings = ResolvedModel(name=name, pretrained=False, image_size=size, args=arguments, lora={"rank": 2})
    return Backbone.from_settings(settings, 5)


def ups(backbone):
    return {name: weight for name, weight in backbone.named_parameters() if "lora_B" in name}


@pytest.mark.parametrize("name", READ_WEIGHTS)
def test_each_adapter_gets_the_gradient_of_the_merged_weight(name):
    size, arguments = READ_WEIGHTS[name]
    backbone, images = adapted(name, size, arguments), torch.rand(2, 3, size, size)
    backbone.freeze_unused()
    with torch.no_grad():
        for weight in backbone.parameters():  # some start at zero, and would let no gradient through
            weight.add_(torch.randn_like(weight), alpha=0.02)
    head = torch.randn(5, backbone.width)
    merged = backbone.plain(head, torch.zeros(5)).requires_grad_()
    (backbone(images) @ head.T).sum().backward()
    merged(images).sum().backward()

    assert any("qkv" in path for path in backbone.adapters.layers)
    for path, layer in backbone.adapters.layers.items():
        down, up = layer.lora_A["default"].weight, layer.lora_B["default"].weight
        expected = 16 / 2 * merged.get_submodule(path).weight.grad.flatten(1) @ down.flatten(1).T
        assert expected.any()
        assert (up.grad.flatten(1) - expected).norm() <= 1e-2 * expected.norm(), path


@pytest.mark.parametrize(("name", "arguments"), [("dla46_c", {}), ("skresnet18", {"channels": (32,) * 4})])
@torch.no_grad()
def test_a_models_own_names_do_not_mislead_the_adapters(name, arguments):
    """DLA has a `base_layer`, as peft's layers do. SK-Net's `conv1` is a convolution, and in each block it is not."""
    backbone, images = adapted(name, 32, arguments), torch.rand(2, 3, 32, 32)
    before = backbone(images)
    for weight in ups(backbone).values():
        weight.normal_(std=0.02)
    head = torch.randn(5, backbone.width)
    plain = timm.create_model(name, num_classes=5, **arguments).eval()
    plain.load_state_dict(backbone.plain(head, torch.zeros(5)).state_dict())
    assert not torch.allclose(backbone(images), before, atol=1e-3)
    torch.testing.assert_close(plain(images), backbone(images) @ head.T, atol=1e-3, rtol=1e-3)


def test_an_adapter_that_a_model_goes_round_is_refused_and_one_of_an_unused_layer_is_not(monkeypatch):
    def skipping(self, x):
        return self.fc1(x)[..., : x.shape[-1]]

    def going_round(self, x):
        return F.linear(self.fc1(x), next(self.fc2.parameters()))

    monkeypatch.setattr(timm.layers.Mlp, "forward", skipping)
    backbone = adapted("test_vit", 32, {"depth": 1})
    backbone.freeze_unused()
    assert [name.split(".")[-4] for name, weight in ups(backbone).items() if not weight.requires_grad] == ["fc2"]
    assert all("lora" in name for name, weight in backbone.named_parameters() if weight.requires_grad)
    monkeypatch.setattr(timm.layers.Mlp, "forward", going_round)
    with pytest.raises(UserError, match=r"blocks\.0\.mlp\.fc2"):
        adapted("test_vit", 32, {"depth": 1}).freeze_unused()


@pytest.mark.parametrize(("still_zero", "frozen"), [("qkv", True), ("lora", False), ("nothing", False)])
def test_a_checkpoint_whose_uncalled_adapters_never_trained_goes_on_without_them(still_zero, frozen):
    backbone = adapted("eva02_tiny_patch14_224", 28, SMALL)
    moved = {name: weight + (still_zero not in name) for name, weight in ups(backbone).items()}
    backbone.continue_from(backbone.state_dict() | moved)
    backbone.freeze_unused()
    assert ["qkv" in name for name, weight in ups(backbone).items() if not weight.requires_grad] == [True] * frozen


def test_a_run_that_was_stopped_with_idle_adapters_ends_as_it_would_have(tiny_shards, tmp_path, monkeypatch):
    settings = {"model__name": "eva02_tiny_patch14_224", "model__image_size": 14, "model__args": SMALL}
    run = {"data": tiny_shards, "model__lora": {"rank": 2}, **settings}
    with monkeypatch.context() as release:  # it left peft's layers as they are
        release.delattr("mdlt_timm.models.lora.Linear.weight")
        release.setattr("mdlt_timm.models.lora.Adapters.check", lambda *_: None)
        tiny.train("erm", out=tmp_path / "whole", **run)
        stop_at("representation", 5, "erm", out=tmp_path / "stopped", **run)
    tiny.train("erm", out=tmp_path / "stopped", **run)
    assert_same_run(tmp_path / "stopped", tmp_path / "whole")
