"""Whole commands, each in a new process. The baseline is importing torch, which the quick ones must not wait for."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

from tools.timing import medians, python


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--shards", type=Path, nargs="*", default=[], help="also time `inspect` on these")


def run(args: argparse.Namespace) -> dict[str, Any]:
    mdlt = partial(python, "-m", "mdlt_timm")
    quick: dict[str, Any] = {
        "--help": partial(mdlt, "--help"),
        "recipes": partial(mdlt, "recipes"),
        "a recipe error": partial(mdlt, "train", "boda", "--out=unused", "--set=penalties.boda.nu=-1", check=False),
    }
    others = {f"inspect {shards.name}": partial(mdlt, "inspect", shards.resolve()) for shards in args.shards}
    times = medians({**quick, **others, "import torch": partial(python, "-c", "import torch")})
    return {
        "speedup": times["import torch"] / max(times[name] for name in quick),
        "baseline": "python -c 'import torch', against the slowest of --help, recipes and a recipe error",
        "phases": times,
    }
