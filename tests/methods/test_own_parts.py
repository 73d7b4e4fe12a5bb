"""Parts from a user's own file, beginning with the example in docs/extending.md."""

import re
import shutil

import pytest
import torch
from safetensors.torch import load_file

from mdlt_timm.config.load import load_config
from mdlt_timm.errors import UserError
from mdlt_timm.runs.folder import RunFolder
from tests import launching, tiny
from tests.methods.toy import Data, Toy

PAGE = (launching.ROOT / "docs" / "extending.md").read_text(encoding="utf-8")
EXAMPLE = dict(re.findall(r"```\w+\n# (\S+)\n(.*?)```", PAGE, re.DOTALL))


def weights(run):
    return load_file(run / "model" / "model.safetensors")


@pytest.fixture(scope="module")
def original(tiny_shards, tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    for name, text in EXAMPLE.items():
        (folder / name).write_text(text, encoding="utf-8")
    tiny.train(folder / "centres.yaml", data=tiny_shards, out=folder / "run")
    return folder


@pytest.fixture
def example(original, tmp_path):
    """The example's files, and its finished run."""
    return shutil.copytree(original, tmp_path / "example")


def test_the_example_is_short_and_its_term_is_trained_on(example):
    assert list(EXAMPLE) == ["centres.py", "centres.yaml"]
    assert sum(len(text.splitlines()) for text in EXAMPLE.values()) < 30
    run = RunFolder(example / "run")
    terms = next(record["train"] for record in run.metrics() if "train" in record)
    assert terms["centres"] > 0
    assert terms["objective"] == pytest.approx(terms["loss"] + 0.1 * terms["centres"])
    assert (run.results()["name"], len(run.results()["stages"])) == ("centres", 2)
    with pytest.raises(UserError, match="rate: Input should be less than or equal to 1"):
        load_config(["boda", str(example / "centres.yaml"), "pacs-mlt"], {"penalties.centres.rate": 2})


def test_two_processes_train_it_as_one_does(example, tiny_shards):
    flags = tiny.flags(example / "centres.yaml")
    launching.launch(2, "-m", "mdlt_timm", "train", *flags, "--data", tiny_shards, "--out", example / "two")
    torch.testing.assert_close(weights(example / "two"), weights(example / "run"), atol=1e-3, rtol=0)
    one, two = ([r["train"] for r in RunFolder(example / run).metrics() if "train" in r] for run in ("run", "two"))
    assert two == [pytest.approx(terms, rel=1e-3) for terms in one]


def test_the_runs_own_configuration_repeats_it_without_the_original_file(mdlt, example):
    assert (example / "run" / "parts" / "centres.py").read_bytes() == (example / "centres.py").read_bytes()
    (example / "centres.py").unlink()
    quiet = ["--set", "runtime.report=false", "runtime.track=false"]
    status, _, error = mdlt("train", example / "run" / "config.yaml", "--out", example / "again", *quiet)
    assert status == 0, error
    torch.testing.assert_close(weights(example / "again"), weights(example / "run"), atol=0, rtol=0)


def test_an_edit_refuses_to_continue_the_run(example, tiny_shards):
    (example / "run" / "results.json").unlink()
    (example / "centres.py").write_text(EXAMPLE["centres.py"].replace(".square()", ".abs()"))
    with pytest.raises(UserError, match=r"centres\.py has changed since the run"):
        tiny.train(example / "centres.yaml", data=tiny_shards, out=example / "run")


def test_only_training_imports_it(mdlt, example, tiny_shards):
    run, mark = example / "run", example / "imported"
    for file in (example / "centres.py", run / "parts" / "centres.py"):
        file.write_text(f"open({str(mark)!r}, 'w').close()")
    assert mdlt("evaluate", run, "--data", tiny_shards)[0] == 0
    assert mdlt("predict", run, tiny_shards.parent / "images" / "day" / "yellow")[0] == 0
    assert not mark.exists()
    mdlt("train", run / "config.yaml", "--out", example / "again")
    assert mark.exists()


@pytest.fixture
def own(tmp_path, monkeypatch):
    """Write mine.py into the current folder."""
    monkeypatch.chdir(tmp_path)
    return lambda text: (tmp_path / "mine.py").write_text(f"import torch\nfrom mdlt_timm.methods import *\n{text}")


def test_a_part_in_every_slot_needs_only_what_the_page_says(own):
    own("""
class Twice(Loss):
    def forward(self, logits, labels, domains):
        return 2 * torch.nn.functional.cross_entropy(logits, labels, reduction="none")

class Worst(Reducer):
    def forward(self, domain_losses, batch):
        return domain_losses.max()

class Cool(Head):
    def forward(self, z, batch):
        return self.classifier(z) / 4

class Negative(Transform):
    def forward(self, images, batch, share):
        return -images, batch

class Counted(Update):
    def forward(self, engine, batch):
        return {**descend(engine, engine.objective(engine.features(), batch)), "rows": batch.labels.new_tensor(18)}

class Learnt(Penalty):
    def setup(self, task):
        self.target = torch.nn.Parameter(torch.ones(()))
    def forward(self, out):
        return self.target.square()

class Zero(Average):
    def candidate(self, weights):
        return [0 * weight for weight in weights]
""")
    slots = {"loss": "Twice", "reducer": "Worst", "head": "Cool", "transform": "Negative", "update": "Counted"}
    slots |= {"penalties.p": "Learnt", "average": "Zero"}
    toy = Toy("erm", settings={slot: f"mine.py:{name}" for slot, name in slots.items()})
    logits = [(toy.head.classifier(toy.backbone(-toy.data.inputs[rows])), rows) for rows in toy.data.draw(0)]
    worst = max(2 * torch.nn.functional.cross_entropy(each / 4, toy.data.labels[rows]).item() for each, rows in logits)
    assert toy.step(0) == pytest.approx({"loss": worst, "p": 1, "objective": worst + 1, "rows": 18})
    assert toy.step(1)["p"] == pytest.approx(0.98**2)
    with toy.engine.candidate():
        assert not any(weight.any() for weight in toy.parameters())


def test_a_subclass_of_a_shipped_part_inherits_its_settings_schedule_and_refusals(own):
    own("""
from mdlt_timm.methods.boda import BoDA

class Squared(BoDA):
    def forward(self, out):
        return super().forward(out) ** 2
""")
    given = {"nu": 1, "temperature": 0.5, "smallest_pair": 2}
    mine = {"penalties.boda": {"name": "mine.py:Squared", **given}}
    ours, theirs = Toy("boda-r", settings=mine), Toy("boda-r", settings={"penalties.boda": given})
    squared, plain = ([toy.step(step) for step in range(5)][-1]["boda"] for toy in (ours, theirs))
    assert squared == pytest.approx(plain**2)
    with pytest.raises(UserError, match="compares domains"):
        Toy("erm", settings=mine, data=Data.random([[3, 4]]))


@pytest.mark.parametrize(
    ("slot", "text", "message"),
    [
        ("loss", "class Mien(Loss): pass", "Did you mean 'Mien'"),
        ("loss", "class Mine(torch.nn.Module): pass", "is not a part"),
        ("loss", "class Mine(Reducer): pass", "belongs under `reducer`"),
        ("loss", "class Mine(Loss): pass", "has no `forward`"),
        ("reducer", "class Mine(Reducer):\n def __init__(self, rate=1): pass", r"in `setup\(self, task\)`"),
        ("loss", "class Mine(Loss)", r"SyntaxError: .*line 3"),
        ("loss", "\nimport absent", "at line 4 with ModuleNotFoundError"),
        ("loss", "class Mine(Loss):\n class Settings(Loss.Settings):\n  rate = 1", "at line 4 .*annotat"),
        ("penalties.p", "class Mine(Penalty):\n class Settings:\n  rate: int = 1", r"Settings\(Penalty.Settings\)"),
        ("loss", "class Mine(Loss):\n def forward(self, x, *_): return x.sum()", "each of the 18 images"),
        ("penalties.p", "class Mine(Penalty):\n def forward(self, out): return out.z", r"returned shape \[18, 8\]"),
        ("penalties.p", "class Mine(Penalty):\n def forward(self, out): return 0.0", "returned a float"),
        (
            "penalties.p",
            "class Mine(Penalty):\n forward = print\n class Settings(Penalty.Settings):\n  smallest_batch = 99",
            "needs at least 99 images",
        ),
    ],
)
def test_a_mistake_in_the_file_is_named_in_one_line(own, slot, text, message):
    own(text)
    with pytest.raises(UserError, match=message) as refusal:
        Toy("erm", settings={slot: "mine.py:Mine"}).step(0)
    assert "\n" not in str(refusal.value)


def test_a_missing_file_is_named():
    with pytest.raises(UserError, match=r"absent\.py, which does not exist"):
        load_config(["erm"], {"loss": "absent.py:Mine"})
