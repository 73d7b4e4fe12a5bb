"""SIGKILL a two-stage run at random moments, continue it each time, and check that it loses and changes nothing.

    python -m tools.kill_test --kills 50 --processes 1 2

A third of the kills wait for a checkpoint to be half written. A run that gets to its end is compared, byte for byte,
with one that was left alone, and a new one begins.
"""

import argparse
import json
import random
import sys
import tempfile
from collections import Counter
from itertools import count
from pathlib import Path
from typing import Any

import psutil

from mdlt_timm.data.prepare import prepare
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.runtime.files import PARTIAL
from mdlt_timm.training.checkpoints import Checkpoints, load
from tools import standin
from tools.ranks import Ranks, until

STEPS, INTERVAL = 25, 6  # of each stage; stages this short log every step
SETTINGS = {
    "model.name": "test_resnet",
    "model.pretrained": False,
    "model.image_size": 16,
    "batch_size": 4,
    "optimizer.lr": 1e-3,
    "penalties.boda.refresh_every": 8,
    **{f"stages.{stage}.steps": STEPS for stage in ("representation", "classifier")},
    **{f"stages.{stage}.validate_every": INTERVAL for stage in ("representation", "classifier")},
    "runtime.workers": 0,
    "runtime.report": False,
    "runtime.track": False,
}
COMPARED = ("metrics.jsonl", "results.json", "predictions.csv", "model/model.safetensors")


def require(condition: object, fault: str) -> None:
    if not condition:
        sys.exit(f"FAILED: {fault}")


def mark_writes() -> None:
    """In each rank: say when a checkpoint is handed to the background, and when it is on the disk."""
    save = Checkpoints.save

    def marked(self: Any, *arguments: Any) -> None:
        print("<handed over>", flush=True)
        save(self, *arguments)
        self.writing.add_done_callback(lambda _: print("<written>", flush=True))

    Checkpoints.save = marked  # type: ignore[method-assign, assignment]


def scratch_files(run: RunFolder) -> set[Path]:
    return {*run.checkpoints.glob(".tmp*"), *run.checkpoints.glob(f"*{PARTIAL}")}


def cpu_seconds(ranks: Ranks) -> float:
    """Moments are measured in the first rank's own time, so that they spread alike on a busy machine."""
    try:
        return sum(psutil.Process(ranks.processes[0].pid).cpu_times()[:2])
    except psutil.NoSuchProcess:
        return 0.0


def steps_taken(run: RunFolder) -> int:
    lines = run.metrics_file.read_text().split("\n")[:-1] if run.metrics_file.is_file() else []
    return json.loads(lines[-1])["run_step"] + 1 if lines else 0


def steps_saved(checkpoint: Path) -> int:
    saved = load(checkpoint)
    return len(saved["finished"]) * STEPS + (saved["stage"]["place"]["step"] if saved["stage"] else 0)


class Trial:
    def __init__(self, shards: Path, folder: Path, processes: int, seed: int) -> None:
        self.shards, self.folder, self.processes, self.random = shards, folder, processes, random.Random(seed)
        self.tally: Counter[str] = Counter()
        self.most_lost = {"with no write under way": 0, "during a write": 0}
        self.reference, self.seconds = RunFolder(folder / "left-alone"), 0.0
        with self.launch(self.reference) as ranks:
            until(lambda: self.has_ended(ranks))
            require(set(ranks.wait()) == {0}, ranks.output())

    def has_ended(self, ranks: Ranks) -> bool:
        """Also notes the CPU time so far, which cannot be read once the processes are gone."""
        self.seconds = max(self.seconds, cpu_seconds(ranks))
        return not ranks.running()

    def launch(self, run: RunFolder) -> Ranks:
        flags = [f"--set={key}={value}" for key, value in SETTINGS.items()]
        command = ["train", "boda", "--data", self.shards, "--out", run.path, *flags]
        return Ranks(command, self.folder, self.processes, mark_writes)

    def kill_once(self, run: RunFolder) -> None:
        """Launch, and kill unless the run ends first."""
        moment, in_write = self.random.uniform(0, 0.7 * self.seconds), self.random.random() < 1 / 3
        before, stale = Checkpoints(run.checkpoints).files(), scratch_files(run)
        with self.launch(run) as ranks:
            until(lambda: cpu_seconds(ranks) >= moment or not ranks.running(), 0.01)
            until(lambda: not in_write or scratch_files(run) - stale or not ranks.running(), 0.001)
            if not ranks.processes[0].is_alive():
                require(set(ranks.wait()) == {0}, ranks.output())
                return
        output, taken, files = ranks.output(), steps_taken(run), Checkpoints(run.checkpoints).files()
        require("damaged" not in output and "Traceback" not in output, output)
        require(len(files) <= 3, f"{len(files)} checkpoints are kept")
        self.tally["kills"] += 1
        if "training images" not in output:  # the folder is still as the launch before left it
            require(files == before, "a launch that never trained changed the checkpoints")
            self.tally["in start-up"] += 1
            return
        trained = "<handed over>" in output
        require(not (before and trained) or f"continuing from {before[-1].name}" in output, output)

        # Steps go on while a checkpoint is written, and until it is whole the one before counts.
        writing = output.count("<handed over>") > output.count("<written>")
        kept = steps_saved(files[-1]) if files else 0
        lost = taken - kept - (kept % STEPS == 0)  # steps count from 0, so a stage's first interval has one more
        require(lost <= INTERVAL * (2 if writing else 1), f"it had taken {taken} steps, and kept {kept}")
        when = "during a write" if writing else "with no write under way"
        self.most_lost[when] = max(self.most_lost[when], lost)
        self.tally["beyond one interval"] += lost > INTERVAL
        self.tally[["in stage 1", "in stage 2", "in test and export"][taken // STEPS]] += 1
        self.tally["left half a file"] += bool(scratch_files(run) - stale)

    def run(self, kills: int) -> None:
        for number in count():
            run = RunFolder(self.folder / f"killed-{number}")
            while self.tally["kills"] < kills and not run.finished:
                self.kill_once(run)
            with self.launch(run) as ranks:
                require(set(ranks.wait()) == {0}, ranks.output())
            for name in COMPARED:
                same = (run.path / name).read_bytes() == (self.reference.path / name).read_bytes()
                require(same, f"{name} differs after {self.tally['kills']} kills")
            require(not scratch_files(run), "a half-written checkpoint was never removed")
            self.tally["identical runs"] += 1
            if self.tally["kills"] >= kills:
                return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=50, help="for each number of processes")
    parser.add_argument("--processes", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        counts = {(f"d{d}", f"c{c}"): 7 + 3 * ((c + d) % 3) for d in range(3) for c in range(3)}
        standin.build(counts, folder / "images", side=24)
        prepare(folder / "images", folder / "shards", val_per_pair=2, test_per_pair=2)
        for processes in args.processes:
            (folder / str(processes)).mkdir()
            trial = Trial(folder / "shards", folder / str(processes), processes, args.seed)
            trial.run(args.kills)
            print(f"processes: {processes}, checkpoint interval: {INTERVAL} steps")
            lost = {f"most steps lost {when}": steps for when, steps in trial.most_lost.items()}
            for name, number in sorted({**trial.tally, **lost}.items()):
                print(f"  {name}: {number}", flush=True)


if __name__ == "__main__":
    main()
