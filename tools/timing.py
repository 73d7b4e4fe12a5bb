"""What the benchmark cases share."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import mdlt_timm
from mdlt_timm.runtime.files import cores

ROOT = Path(__file__).resolve().parents[1]
SHARED = Path(os.environ.get("MDLT_SHARED", ROOT.parent / "shared"))
# A benchmark tunes OpenMP as `mdlt` does; a baseline gets the environment as the user had it.
UNTUNED = {name: value for name, value in os.environ.items() if name != "GOMP_SPINCOUNT"}


def add_source(parser: argparse.ArgumentParser) -> None:
    data = SHARED / "data"
    parser.add_argument("--source", type=Path, default=data / "pacs-lt", help="<domain>/<class>/<image> files")
    parser.add_argument("--split-file", type=Path, default=data / "splits/PACS-LT.csv", help="env,label,path,split")


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", default="resnet50.tv_in1k")
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--batch-size", type=int, default=24, help="per domain")


@contextmanager
def prepared(args: argparse.Namespace) -> Iterator[Path]:
    """Shards of the source, in a scratch folder that has room beside them."""
    with tempfile.TemporaryDirectory() as scratch:
        mdlt_timm.prepare(args.source, Path(scratch, "shards"), split_file=args.split_file)
        yield Path(scratch, "shards")


def seconds(work: Callable[[], object]) -> float:
    """Including whatever the work left queued on a GPU."""
    torch = sys.modules.get("torch")
    wait = torch.cuda.synchronize if torch and torch.cuda.is_available() else lambda: None
    wait()
    started = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - started


def medians(works: dict[str, Callable[[], object]], rounds: int = 3) -> dict[str, float]:
    """After one round to warm up. The works take turns, so that a change in the machine's load touches them all."""
    times = [{name: seconds(work) for name, work in works.items()} for _ in range(rounds + 1)]
    return {name: statistics.median(each[name] for each in times[1:]) for name in works}


def python(*arguments: object, check: bool = True) -> str:
    """Run Python afresh, and return its stdout."""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, check=check, cwd=ROOT, env=UNTUNED, stdout=subprocess.PIPE, text=True).stdout


def hardware() -> str:
    import torch

    cpu = f"{cores()} cores of {torch.cpu.get_capabilities().get('cpu_name', 'a CPU')}"
    return f"{torch.cuda.get_device_name()}, {cpu}" if torch.cuda.is_available() else cpu
