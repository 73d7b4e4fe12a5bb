import signal
import threading
from types import SimpleNamespace

import pytest
import torch

from mdlt_timm.config.schema import Optimizer
from mdlt_timm.errors import UserError
from mdlt_timm.runtime.faults import Signals
from mdlt_timm.training import checkpoints, loop, optimizers
from mdlt_timm.training.checkpoints import Checkpoints
from mdlt_timm.training.state import TrainState
from tests import tiny
from tests.training.interrupting import assert_identical, on_progress


@pytest.fixture
def store(tmp_path):
    store = Checkpoints(tmp_path)
    yield store
    store.close()


def test_state_comes_back_as_it_was_and_only_two_are_kept(store):
    tensors = [torch.tensor(True), torch.ones(0, 3), torch.ones(2, 3, dtype=torch.bfloat16).T]
    for step in range(5):
        state = {"step": step, 3: (0.1 + 0.2, None, torch.bfloat16), "tensor": tensors, "dict": {}}
        store.save(state)
    store.wait()
    assert [file.name for file in sorted(store.folder.iterdir())] == ["00000004.safetensors", "00000005.safetensors"]
    assert_identical(checkpoints.load(store.newest()), state)


def test_training_goes_on_during_a_write_and_does_not_change_it(store, monkeypatch):
    stepped, write = threading.Event(), checkpoints.save_file
    monkeypatch.setattr(checkpoints, "save_file", lambda *arguments: stepped.wait(120) and write(*arguments))
    weight = torch.zeros(3)
    store.save(weight)
    assert not store.files()
    weight += 1
    stepped.set()
    store.wait()
    assert checkpoints.load(store.newest()).tolist() == [0, 0, 0]


def test_a_pickle_is_never_opened_as_one(store):
    torch.save({"stage": None}, store.folder / "00000001.safetensors")
    assert store.newest() is None


def test_a_later_format_is_refused_and_not_taken_for_damage(store, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(checkpoints, "FORMAT_VERSION", checkpoints.FORMAT_VERSION + 1)
        store.save({})
        store.wait()
    with pytest.raises(UserError, match="Upgrade"):
        store.newest()
    assert store.files()


@pytest.mark.parametrize("name", ["adamw", "sgd", "lamb", "lion", "adafactor", "adafactorbv", "madgrad", "muon"])
def test_an_optimizer_goes_on_exactly(name, store):
    def train(model, optimizer, steps):
        for step in steps:
            model(torch.randn(4, 3, 5, 5, generator=torch.Generator().manual_seed(step))).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()

    def fresh():
        model = torch.nn.Conv2d(3, 40, 3).to(memory_format=torch.channels_last)
        return model, optimizers.create_optimizer([{"params": list(model.parameters())}], Optimizer(name=name, lr=0.01))

    torch.manual_seed(0)
    first, second = fresh(), fresh()
    train(*first, range(4))
    store.save([each.state_dict() for each in first])
    store.wait()
    weights, state = checkpoints.load(store.newest())
    second[0].load_state_dict(weights)
    optimizers.restore(second[1], state)
    for pair in (first, second):
        train(*pair, range(4, 8))
    assert_identical(second[0].state_dict(), first[0].state_dict())


def test_no_step_stays_unsaved_for_ten_minutes_even_through_long_passes(tiny_shards, tmp_path, monkeypatch):
    clock, unsaved, waits = SimpleNamespace(now=0), [], []
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def tick(stage, title, done):
        clock.now += {stage: 25, "refresh": 200}.get(title, 0)
        if title == stage:
            unsaved.append(clock.now)

    def save(job, stage):
        waits.extend(clock.now - taken for taken in unsaved)
        unsaved.clear()
        saves.append(clock.now)

    saves = []
    on_progress(monkeypatch, tick)
    monkeypatch.setattr(TrainState, "save", save)
    tiny.train("boda-r", data=tiny_shards, out=tmp_path, steps=60, validate_every=60, penalties__boda__refresh_every=11)
    assert len(waits) == 60 and max(waits) <= 600
    assert len(saves) <= 10  # in 42 minutes


def test_only_a_second_ctrl_c_cuts_a_stop_short():
    reached = []
    with Signals() as signals:
        with pytest.raises(KeyboardInterrupt), signals.deferred():
            signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGTERM)
            reached.append("the end of the block")
        try:
            signal.raise_signal(signal.SIGTERM)
            reached.append("clearing up")
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            reached.append("the exit")
    assert reached == ["the end of the block", "clearing up", "the exit"]
