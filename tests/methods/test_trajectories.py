"""The shipped recipes, through the training step, compute what their authors' code does."""

import json

import pytest
import torch

from mdlt_timm.models.head import classify
from tests.methods.toy import Data, Toy

# The recorded method: its recipe, and the part that its settings and its "penalty" belong to.
METHODS = {
    "erm": ("erm", None),
    "focal": ("focal", "loss"),
    "reweight": ("reweight", None),
    "sqrt_reweight": ("sqrt-reweight", None),
    "cbloss": ("cbloss", "reducer"),
    "ldam": ("ldam", "loss"),
    "bsoftmax": ("bsoftmax", None),
    "coral": ("coral", "penalties.coral"),
    "mmd": ("mmd", "penalties.mmd"),
    "groupdro": ("groupdro", "reducer"),
    "irm": ("irm", "penalties.irm"),
    "vrex": ("vrex", "penalties.vrex"),
    "fish": ("fish", "update"),
    "mldg": ("mldg", "update"),
    "boda_with_coral": ("boda-r", "penalties.boda"),
    "boda_alone": ("boda-r", "penalties.boda"),
}


@pytest.fixture(scope="module")
def recorded(shared):
    return json.loads((shared / "reference" / "trajectories.json").read_bytes())


@pytest.mark.parametrize("method", METHODS)
def test_trajectory(recorded, method):
    (recipe, part), expected = METHODS[method], recorded["methods"][method]
    given, batches = dict(expected["settings"]), torch.tensor(recorded["batches"])
    batches = batches[:, given.pop("domains_used", slice(None))]
    settings = {"steps": len(batches), "optimizer.lr": recorded["lr"], "batch_size": batches.shape[2]}
    if "coral_weight" in given:
        settings["penalties.coral.weight"] = given.pop("coral_weight")
    if part == "penalties.boda":
        given["smallest_pair"] = 1  # as the protocols have it
    settings |= {f"{part}.{key}": value for key, value in given.items()}
    data = Data(*(torch.tensor(recorded[key]) for key in ("inputs", "domains", "labels", "counts")))
    initial = {name: torch.tensor(value) for name, value in recorded["initial"].items()}
    toy = Toy(recipe, data=data, settings=settings, width=len(initial["backbone_bias"]))
    for name, layer in [("backbone", toy.backbone[1]), ("head", toy.head.classifier)]:
        layer.load_state_dict({key: initial[f"{name}_{key}"] for key in ("weight", "bias")})

    ours = {"cross_entropy": "loss", "penalty": recipe}
    for step, (rows, wanted) in enumerate(zip(batches, expected["steps"], strict=True)):
        terms = toy.step(step, rows)
        assert {name: terms[ours.get(name, name)] for name in wanted} == pytest.approx(wanted, abs=1e-3), step
        assert ("boda" in terms) == ("boda" in wanted)

    probe = recorded["probe_rows"]
    logits = classify(toy.head.fold(), toy.backbone(data.inputs[probe]), data.domains[probe].numpy())
    torch.testing.assert_close(logits, torch.tensor(expected["final_probe_logits"]), atol=1e-3, rtol=0)
