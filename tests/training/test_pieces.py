"""A batch that doesn't fit goes through the backbone in pieces, with the same mathematics."""

import pytest
import torch
from torch.autograd.graph import saved_tensors_hooks

from mdlt_timm.config.resolve import ResolvedModel
from mdlt_timm.models.backbone import Backbone
from mdlt_timm.training import optimizers
from tests import tiny
from tests.training.interrupting import saved
from tests.training.shared_work import sgd, smooth


@pytest.mark.parametrize("recipe", ["coral", "mldg", "sagnet", "dann"])
def test_a_run_in_pieces_equals_one_that_fits(recipe, tiny_shards, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(optimizers, "create_optimizer", sgd)
    models = {}
    for name, more in {"start": {"optimizer__lr": 1e-30}, "whole": {}, "pieces": {"runtime__memory_gb": 0.01}}.items():
        settings = {
            key: value for key, value in smooth(recipe).items() if not (more.get("optimizer__lr") and ".lr" in key)
        }
        tiny.train(recipe, data=tiny_shards, out=tmp_path / name, **settings, **more)
        assert ("in pieces of 1" in capfd.readouterr().err) == (name == "pieces")
        models[name] = torch.cat([weight.flatten() for weight in saved(tmp_path / name)["backbone"].values()])
    assert (models["pieces"] - models["whole"]).norm() < 1e-3 * (models["whole"] - models["start"]).norm()


def test_only_one_pieces_activations_are_held_and_their_size_is_known():
    backbone = Backbone.from_settings(ResolvedModel(name="test_resnet", pretrained=False, image_size=128), 2)
    each, weights = backbone.activation_bytes(), {x.data_ptr() for x in backbone.state_dict().values()}
    for piece, images in ((None, 12), (3, 3)):
        backbone.piece, held = piece, {}

        def note(tensor, held=held):
            held[tensor.data_ptr()] = tensor
            return tensor

        inputs = torch.rand(12, 3, 128, 128)
        with saved_tensors_hooks(note, lambda tensor: tensor):
            backbone.train()(inputs)
        own = [x for address, x in held.items() if address not in weights and x.shape[1:] != inputs.shape[1:]]
        assert sum(x.nbytes for x in own) == pytest.approx(images * (each - inputs[0].nbytes), rel=0.1)


def test_batchnorm_that_trains_is_never_cut(tiny_shards, tmp_path, capfd):
    tiny.train("erm", data=tiny_shards, out=tmp_path, model__batchnorm="train", runtime__memory_gb=0.01)
    assert "pieces" not in capfd.readouterr().err
