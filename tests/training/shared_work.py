"""What test_two_processes.py has one process do, and two: `python -m tests.training.shared_work SHARDS FOLDER`."""

import os
import sys
from pathlib import Path

import pytest
import torch

from mdlt_timm.config.load import load_config
from mdlt_timm.config.recipes import shipped
from mdlt_timm.data.loading.loader import Decoder
from mdlt_timm.models import backbone
from mdlt_timm.training import optimizers
from mdlt_timm.training.engine import Engine
from tests import tiny
from tests.training.interrupting import shrink_batches, stop_at


def smooth(recipe):
    """Settings under which rounding stays small: it can flip a ReLU, and with it a whole gradient."""
    stages = load_config([recipe]).stages
    rate = 3e-4 / max([1, *(penalty.weight for stage in stages.values() for penalty in stage.penalties.values())])
    each = {"optimizer.lr": rate, "select": "last", "steps": 5}
    settings = {f"stages.{name}.{key}": value for name in stages for key, value in each.items()}
    return {**settings, "model.args": {"act_layer": "silu"}, "validate_every": 2}


def sgd(groups, settings, fused=True):
    """Adam would hide a gradient of the wrong scale, and blow up the rounding of one that should be zero."""
    return torch.optim.SGD([dict(group) for group in groups if group["params"]], settings.lr, momentum=0.9)


def every_recipe(shards, folder):
    """Beside each run goes what this process saw: its first steps' gradients, and the images that it evaluated."""
    step, decode = Engine.step, Decoder.__call__

    def stepping(engine, *arguments):
        if engine.network:
            seen["start"] = seen.get("start") or {name: weight.clone() for name, weight in named.items()}
            if recipe in ("boda", "smdg"):
                seen["gradients"].append(torch.cat([weight.grad.flatten() for weight in engine.weights]))
        step(engine, *arguments)

    def decoding(decoder, request):
        if request.keys is None:
            seen["evaluated"] += request.rows.tolist()
        return decode(decoder, request)

    def built(self, *arguments, **options):
        build(self, *arguments, **options)
        named.update(self.state_dict(keep_vars=True))

    build = backbone.Backbone.__init__
    with pytest.MonkeyPatch.context() as patch:
        shrink_batches(patch)
        patch.setattr(optimizers, "create_optimizer", sgd)
        patch.setattr(Engine, "step", stepping)
        patch.setattr(Decoder, "__call__", decoding)
        patch.setattr(backbone.Backbone, "__init__", built)
        for recipe in shipped(["methods"]):
            seen, named = {"gradients": [], "evaluated": []}, {}
            tiny.train(recipe, data=shards, out=folder / recipe, **smooth(recipe))
            torch.save(seen, folder / f"{recipe}.{os.environ.get('RANK', 0)}.pt")


def relay(shards, out, *, stop):
    """BoDA with Adam, on a backbone with a parameter that nothing uses, which DDP must be kept from waiting for."""
    create = backbone.create

    def with_spare(*arguments, **options):
        model = create(*arguments, **options)
        model.spare = torch.nn.Parameter(torch.zeros(1))
        return model

    with pytest.MonkeyPatch.context() as patch:
        shrink_batches(patch)
        patch.setattr(backbone, "create", with_spare)
        more = {"data": shards, "out": out, "stages__representation__select": "last"}
        stop_at("representation", 6, "boda", **more) if stop else tiny.train("boda", **more)


if __name__ == "__main__":
    shards, folder = map(Path, sys.argv[1:])
    every_recipe(shards, folder / "two")
    relay(shards, folder / "one then two", stop=False)
    relay(shards, folder / "two then one", stop=True)
