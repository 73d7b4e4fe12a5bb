"""What holds for every shipped method."""

import ast
import copy
import math
import re
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import mdlt_timm
from mdlt_timm.config.merge import combine, gather
from mdlt_timm.config.plugins import shipped_parts
from mdlt_timm.config.recipes import shipped
from tests.methods.toy import Data, Toy

METHODS = list(shipped(["methods"]))
STAGES = [
    (method, stage)
    for method in METHODS
    for stage, given in combine(gather([method], {}))["stages"].items()
    if "fit" not in given and not given.get("skip")
]


def identical():
    data = Data.random()
    data.inputs[:] = data.inputs[0].clone()
    return data


DEGENERATE = {
    "a pair with one image, and a class in one domain only": lambda: Data.random([[3, 1, 1], [2, 2, 0]]),
    "one image in every pair": lambda: Data.random([[1, 1], [1, 1]]),
    "no positives": lambda: Data.random([[5, 0, 0], [0, 4, 0]]),
    "4,455 against 1": lambda: Data.random([[4455, 1], [1, 4455]]),
    "identical features": identical,
}


def short(method, stage, data=None):
    """With every penalty on, also one that only protocols give a weight."""
    penalties = combine(gather([method], {}))["stages"][stage]["penalties"]
    weights = {f"penalties.{name}.weight": 1 for name, given in penalties.items() if given.get("weight") == 0}
    return Toy(method, data=data, stage=stage, settings={f"stages.{stage}.steps": 6, **weights})


@pytest.mark.parametrize(("method", "stage"), STAGES)
def test_degenerate_batches_stay_finite(method, stage):
    for name, make in DEGENERATE.items():
        toy = short(method, stage, make())
        pairs = [(toy.data.domains == d) & (toy.data.labels == c) for d, c in toy.data.counts.nonzero()]
        rarest = {toy.data.domains[pair][0].item(): pair.nonzero()[0] for pair in sorted(pairs, key=lambda p: -p.sum())}
        started = set()
        for step in range(6):
            rows = torch.cat([toy.data.draw(step, 3), torch.stack([rarest[d] for d in sorted(rarest)])], 1)
            terms = toy.step(step, rows)
            started |= terms.keys()
            assert all(map(math.isfinite, terms.values())), (name, step, terms)
        assert started >= toy.stage.penalties.keys()
        state = {**toy.backbone.state_dict(), **toy.engine.parts.state_dict()}
        assert [key for key, tensor in state.items() if tensor.isnan().any()] == [], name
        assert all(weight.isfinite().all() for weight in toy.parameters()), name


@pytest.mark.parametrize(("method", "stage"), STAGES)
def test_forward_changes_no_state(method, stage):
    toy = short(method, stage)
    for step in range(3):
        toy.step(step)
    before, rows = copy.deepcopy(dict(toy.engine.parts.named_buffers())), toy.data.draw(5)
    images, batch = toy.objective.transform(toy.data.inputs[rows], toy.data.batch(rows, 5), slice(None))
    out = toy.objective(toy.backbone(images.flatten(0, 1)), batch)
    out.terms["objective"].backward()
    assert out.terms.keys() >= toy.stage.penalties.keys()
    assert_close(dict(toy.engine.parts.named_buffers()), before, atol=0, rtol=0)


class HostReads(TorchDispatchMode):
    """Notes the operations that on a GPU would wait for it: those whose value or shape depends on the data."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if "index" in str(operation) and isinstance(args[1], list):
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags)
        self.found += [str(operation)] if waits else []
        return operation(*args, **(kwargs or {}))


@pytest.mark.parametrize(("method", "stage"), STAGES)
def test_a_step_reads_no_value_back(method, stage):
    toy = short(method, stage)
    toy.step(0)
    toy.step(1)
    rows = toy.data.draw(2)
    inputs = torch.rand(*rows.shape, 8) if toy.frozen else toy.data.inputs[rows]
    with HostReads() as reads:
        for step in (2, 3):
            terms = toy.engine.train_step(step, inputs, toy.data.domains[rows], toy.data.labels[rows])
        next(iter(terms.values())).item()  # the one read that must be found
    assert reads.found == ["aten._local_scalar_dense.default"]


def test_the_training_code_names_no_method():
    everyday = {"best", "mean", "linear", "plain", "live", "unchanged", "natural"}
    names = {*METHODS, *(name for slot in shipped_parts().values() for name in slot)} - everyday
    for file in (Path(mdlt_timm.__file__).parent / "training").glob("*.py"):
        tree = ast.parse(file.read_bytes())
        prose = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
        fields = [value for node in ast.walk(tree) if id(node) not in prose for _, value in ast.iter_fields(node)]
        words = set(re.findall(r"[a-z]+", " ".join(field for field in fields if isinstance(field, str)).lower()))
        assert sorted(words & names) == [], file.name
