"""Each fault is really caused. Where it needs processes of their own, `Ranks` makes them without the imports."""

import json
import os
import resource
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pytest

from mdlt_timm.evaluation import analysis
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.training.checkpoints import Checkpoints
from tests import launching, tiny
from tests.training.interrupting import assert_same_run, command, refusal, saved, stop_at
from tools.ranks import PATIENCE, Ranks, until

TRAPS = Path(__file__).with_name("traps.py")
ENDLESS = {"steps": 100_000, "validate_every": 20}


@pytest.fixture(scope="module")
def whole(tiny_shards, tmp_path_factory):
    out = tmp_path_factory.mktemp("whole")
    tiny.train("boda", data=tiny_shards, out=out)
    return out


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


def wait_for_a_checkpoint(out, running, output):
    until(lambda: Checkpoints(out / "checkpoints").files() or not running())
    assert running(), output()


def family(*pids):
    return [child for pid in pids for child in psutil.Process(pid).children(recursive=True)]


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def assert_stopped_and_saved(output, out):
    step = saved(out)["stage"]["place"]["step"]
    assert output.count(f"mdlt: stopped in stage representation at step {step} of 100000, and saved.") == 1, output
    assert not RunFolder(out).finished


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "SIGINT"])
@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["process", "group"])
def test_a_signal_saves_and_leaves_no_process(number, send, tiny_shards, out):
    tracked = send is os.killpg
    arguments = command(tiny_shards, out, runtime__workers=2, runtime__track=tracked, **ENDLESS)
    with Ranks(arguments, out.parent) as ranks:
        wait_for_a_checkpoint(out, ranks.running, ranks.output)
        children = family(ranks.processes[0].pid)
        assert len(children) >= 4 + tracked
        send(ranks.processes[0].pid, number)
        assert ranks.wait() == [130]
    until(lambda: not any(map(alive, children)))
    assert_stopped_and_saved(ranks.output(), out)
    assert "Traceback" not in ranks.output()


def stall_the_analysis():
    def stall(*_):
        print("analysing", flush=True)
        time.sleep(PATIENCE)

    analysis.write_analysis = stall


def test_a_signal_after_training_leaves_no_process_and_no_finished_run(tiny_shards, whole, out):
    arguments = command(tiny_shards, out, runtime__workers=1, runtime__track=True, runtime__report=True)
    with Ranks(arguments, out.parent, first=stall_the_analysis) as ranks:
        until(lambda: "analysing" in ranks.output() or not ranks.running())
        children = family(ranks.processes[0].pid)
        assert len(children) >= 3
        os.killpg(ranks.processes[0].pid, signal.SIGTERM)
        assert ranks.wait() == [130]
    until(lambda: not any(map(alive, children)))
    assert "Traceback" not in ranks.output() and not RunFolder(out).finished
    tiny.train("boda", data=tiny_shards, out=out)
    assert_same_run(out, whole)


def test_a_signal_to_one_rank_stops_all_at_one_step(tiny_shards, out):
    with Ranks(command(tiny_shards, out, **ENDLESS), out.parent, 2) as ranks:
        wait_for_a_checkpoint(out, ranks.running, ranks.output)
        ranks.processes[1].terminate()
        assert ranks.wait() == [130, 130]
    assert_stopped_and_saved(ranks.output(0) + ranks.output(1), out)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "SIGINT"])
def test_a_signal_to_the_launcher_saves_and_leaves_no_process(number, tiny_shards, out):
    arguments, log = command(tiny_shards, out, runtime__workers=1, **ENDLESS), out.with_suffix(".log")
    with log.open("w") as file:
        launcher = subprocess.Popen(launching.command(2, "-m", "mdlt_timm", *arguments), stdout=file, stderr=file)
    try:
        wait_for_a_checkpoint(out, lambda: launcher.poll() is None, log.read_text)
        children = family(launcher.pid)
        assert len(children) >= 4
        launcher.send_signal(number)
        assert launcher.wait(PATIENCE) != 0
    finally:
        if launcher.poll() is None:
            for process in [*family(launcher.pid), launcher]:
                process.kill()
    until(lambda: not any(map(alive, children)))
    assert_stopped_and_saved(log.read_text(), out)


def test_a_live_run_is_refused_and_its_lock_dies_with_it(tiny_shards, out, mdlt):
    arguments = command(tiny_shards, out, runtime__workers=1, **ENDLESS)
    with Ranks(arguments, out.parent) as ranks:
        wait_for_a_checkpoint(out, ranks.running, ranks.output)
        assert "in use by a live mdlt command" in refusal(mdlt(*arguments))
        workers = family(ranks.processes[0].pid)
        for worker in workers:
            worker.suspend()  # so that they outlive their parent for certain
        ranks.processes[0].kill()
        ranks.wait()
    try:
        step = saved(out)["stage"]["place"]["step"] + 2
        stop_at("representation", step, "boda", data=tiny_shards, out=out, **ENDLESS)
    finally:
        for worker in workers:
            worker.resume()
    assert saved(out)["stage"]["place"]["step"] == step
    until(lambda: not any(map(alive, workers)))


def test_a_dead_worker_ends_the_run(tiny_shards, out):
    with Ranks(command(tiny_shards, out, runtime__workers=2, **ENDLESS), out.parent) as ranks:
        wait_for_a_checkpoint(out, ranks.running, ranks.output)
        workers = family(ranks.processes[0].pid)
        workers[0].kill()
        assert "a data worker died" in refusal((*ranks.wait(), "", ranks.output()))
    until(lambda: not any(map(alive, workers)))


@pytest.mark.parametrize("victim", [0, 1])
def test_a_dead_rank_ends_the_other(victim, tiny_shards, out):
    arguments = command(tiny_shards, out, runtime__workers=1, runtime__track=victim == 0, **ENDLESS)
    with Ranks(arguments, out.parent, 2) as ranks:
        wait_for_a_checkpoint(out, ranks.running, ranks.output)
        workers = family(*(process.pid for process in ranks.processes))
        ranks.processes[victim].kill()
        status = ranks.wait()[1 - victim]
    assert "another process of this run died" in refusal((status, "", ranks.output(1 - victim)))
    until(lambda: not any(map(alive, workers)))


def test_one_rank_out_of_memory_ends_both(tiny_shards, out):
    with Ranks(command(tiny_shards, out, "erm", penalties__trap=f"{TRAPS}:Greedy"), out.parent, 2) as ranks:
        first, second = (refusal((status, "", ranks.output(rank))) for rank, status in enumerate(ranks.wait()))
    assert "another process of this run died" in first
    assert "out of memory" in second and "--activation-checkpointing" in second
    assert saved(out)["stage"]["place"]["step"] == 7


@pytest.mark.parametrize(
    ("trap", "message"),
    [("Infinite", "the term `trap` became inf at step 7"), ("SteepAtZero", "the term `loss` became nan at step 8")],
)
def test_a_non_finite_term_is_named_and_never_saved(trap, message, tiny_shards, out, mdlt):
    arguments = command(tiny_shards, out, "erm", penalties__trap=f"{TRAPS}:{trap}")
    assert message in refusal(mdlt(*arguments))
    assert saved(out)["stage"]["place"]["step"] == 7 and not RunFolder(out).finished
    assert all(weight.isfinite().all() for weight in saved(out)["backbone"].values())


def test_weights_that_a_finite_loss_ruined_are_never_saved(tiny_shards, out, mdlt):
    arguments = command(tiny_shards, out, "erm", penalties__trap=f"{TRAPS}:SteepAtZero", runtime__checkpoint_minutes=0)
    assert "the weights became non-finite at step 7" in refusal(mdlt(*arguments))
    assert saved(out)["stage"]["place"]["step"] == 7


def limit_files(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def test_no_room_for_a_checkpoint_ends_all_ranks_and_keeps_the_last(tiny_shards, whole, out):
    stop_at("representation", 5, "boda", data=tiny_shards, out=out)
    files = sorted((out / "checkpoints").iterdir())
    with Ranks(command(tiny_shards, out), out.parent, 2, partial(limit_files, 500_000)) as ranks:
        assert ranks.wait() == [1, 1]
    assert "the disk is full" in refusal((1, "", ranks.output()))
    assert sorted((out / "checkpoints").iterdir()) == files
    tiny.train("boda", data=tiny_shards, out=out)
    assert_same_run(out, whole)


def test_full_shared_memory_is_an_error_and_not_a_hang(tiny_shards, out):
    less_than_a_batch = partial(limit_files, 8000)  # shared memory is made of files
    with Ranks(command(tiny_shards, out, runtime__workers=1), out.parent, first=less_than_a_batch) as ranks:
        assert "shared memory is full" in refusal((*ranks.wait(), "", ranks.output()))


@pytest.fixture
def small_disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", tmp_path]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a small file system takes privileges")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_run_goes_on_once_a_full_disk_has_room(tiny_shards, whole, small_disk, mdlt):
    out, filler = small_disk / "run", small_disk / "filler"
    stop_at("representation", 5, "boda", data=tiny_shards, out=out)
    for room in (0, 100_000):  # not for a line of text, and not for a checkpoint
        filler.unlink(missing_ok=True)
        filler.write_bytes(bytes(shutil.disk_usage(small_disk).free - room))
        assert "the disk is full" in refusal(mdlt(*command(tiny_shards, out)))
    filler.unlink()
    with RunFolder(out).throughput_file.open("a") as file:
        file.write('{"stage": "repre')
    tiny.train("boda", data=tiny_shards, out=out)
    assert_same_run(out, whole)
    assert [json.loads(line) for line in RunFolder(out).throughput_file.read_text().splitlines()]


def test_a_disk_that_is_full_at_the_start_gives_one_message(tiny_shards, small_disk, mdlt):
    (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free - 2 * resource.getpagesize()))
    outcome = mdlt(*command(tiny_shards, small_disk / "run", runtime__track=True))
    assert "the disk is full" in refusal(outcome) and "W&B" not in outcome[2]


DAMAGES = {
    "empty": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "one bit of a tensor": lambda content: content[:-999] + bytes([content[-999] ^ 1]) + content[-998:],
    "the step": lambda content: content.replace(b'step\\", 5]', b'step\\", 6]', 1),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(damage, tiny_shards, whole, out, mdlt):
    stop_at("representation", 5, "boda", data=tiny_shards, out=out)
    older, newest = Checkpoints(out / "checkpoints").files()
    newest.write_bytes(DAMAGES[damage](newest.read_bytes()))
    status, _, stderr = mdlt(*command(tiny_shards, out))
    assert status == 0 and f"{newest} is damaged; falling back to {older.name}" in stderr
    assert f"continuing from {older.name}, in stage 1 at step 4" in stderr
    assert_same_run(out, whole)


def test_with_every_checkpoint_damaged_the_run_starts_again(tiny_shards, whole, out, mdlt):
    stop_at("classifier", 6, "boda", data=tiny_shards, out=out)
    for file in Checkpoints(out / "checkpoints").files():
        file.write_bytes(b"")
    status, _, stderr = mdlt(*command(tiny_shards, out))
    assert status == 0 and "falling back to the start of the run" in stderr
    assert_same_run(out, whole)
