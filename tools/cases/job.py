"""The whole two-stage BoDA job, `mdlt train` against tools/baseline.py, each in a new process, start-up included.

Both have the same backbone, resolution, batch, stage-1 steps, refreshes and validations. The baseline's stage 2 is as
long as its stage 1, as in the protocol. Our analyses and report, and the one-off `prepare`, are timed apart. With
--baseline-steps the baseline stops early, and its missing turns of each phase count at the mean of the later half of
those that it took, so that no warm-up is multiplied. Its accuracy is then that of the short run.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path
from typing import Any

import mdlt_timm
from mdlt_timm.runs.folder import RunFolder
from tools.timing import add_source, python, seconds

AS_PUBLISHED = ("penalties.boda.temperature=1", "penalties.boda.smallest_pair=1", "penalties.coral.weight=1")
KEYS = ("model", "image-size", "batch-size", "steps", "start-step", "refresh-every", "validate-every")
PROTOCOLS: dict[str, tuple[Any, ...]] = {
    "pacs-lt-cpu": ("resnet18.tv_in1k", 96, 12, 301, 60, 60, 100),
    "pacs-mlt": ("resnet50.tv_in1k", 224, 24, 5001, 500, 120, 100),
    "domainnet-mlt": ("resnet50.tv_in1k", 224, 32, 15001, 3000, 2000, 300),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    parser.add_argument("--steps", type=int, help="in place of the protocol's")
    parser.add_argument("--baseline-steps", type=int, help="time only this many: over two refresh periods")
    parser.add_argument("--model", help="in place of the protocol's")
    parser.add_argument("--image-size", type=int, help="in place of the protocol's")
    parser.add_argument("--no-pretrained", action="store_true", help="for a machine that is offline")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="for `mdlt train`")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave our run")


def run(args: argparse.Namespace) -> dict[str, Any]:
    full = dict(zip(KEYS, PROTOCOLS[args.case], strict=True))
    full |= {"model": args.model or full["model"], "image-size": args.image_size or full["image-size"]}
    if args.steps:
        full |= {"steps": args.steps, "start-step": min(full["start-step"], full["refresh-every"])}
    short = full | ({"steps": args.baseline_steps, "start-step": full["refresh-every"]} if args.baseline_steps else {})
    least = full["refresh-every"] * (2 if args.baseline_steps else 1)
    if not least < short["steps"] <= full["steps"]:
        raise SystemExit(f"the baseline needs more than {least} steps, and at most the job's {full['steps']}.")
    if args.keep and args.keep.exists():
        raise SystemExit(f"{args.keep} exists, so `train` might have nothing to do. Choose a new folder for --keep.")
    source, table, weights = args.source.resolve(), args.split_file.resolve(), ["--no-pretrained"] * args.no_pretrained

    with tempfile.TemporaryDirectory() as scratch:
        shards, folder = Path(scratch, "shards"), RunFolder((args.keep or Path(scratch, "run")).resolve())
        preparing = seconds(lambda: mdlt_timm.prepare(source, shards, split_file=table))
        command = ["train", "boda", "--data", shards, "--out", folder.path, *weights]
        command += [f"--{key}={full[key]}" for key in KEYS[:4]]
        command += ["--set", f"validate_every={full['validate-every']}", *AS_PUBLISHED, *args.set]
        command += [f"penalties.boda.{key.replace('-', '_')}={full[key]}" for key in ("start-step", "refresh-every")]
        total = seconds(lambda: python("-m", "mdlt_timm", *command))
        ours = folder.record()["launches"][-1]["seconds"]
        ours["imports and exit"] = total - sum(ours.values())
        apart = {"prepare": preparing, **{phase: ours.pop(phase, 0.0) for phase in ("analysis", "report")}}
        accuracy = folder.results()["test"]["mean"]

    output: list[str] = []
    flags = ["--source", source, "--split-file", table, *weights, *(f"--{key}={value}" for key, value in short.items())]
    total = seconds(lambda: output.append(python("-m", "tools.baseline", *flags)))
    baseline = json.loads(output[0])
    theirs = {phase: extended(turns, _turns(full)[phase]) for phase, turns in baseline["seconds"].items()}
    theirs["start-up"] = total - sum(map(sum, baseline["seconds"].values()))
    return {
        "speedup": sum(theirs.values()) / sum(ours.values()),
        "baseline": "tools/baseline.py: plain PyTorch, worked as the BoDA authors' code is",
        "scaled": f"the baseline, from {short['steps']} steps to {full['steps']}" if args.baseline_steps else "no",
        "seconds": {"mdlt": sum(ours.values()), "baseline": sum(theirs.values())},
        "phases": {"mdlt": ours, "baseline": theirs, "timed apart": apart},
        "test accuracy": {"mdlt": accuracy, "baseline": baseline["accuracy"]},
    }


def _turns(job: dict[str, Any]) -> dict[str, int]:
    """How often the baseline goes through each phase."""
    steps, last = job["steps"], job["steps"] - 1
    checkpoints = len({*range(0, steps, job["validate-every"]), last})
    return {
        "representation": steps,
        "classifier": steps,
        "refresh": last // job["refresh-every"],
        "evaluation": 2 * checkpoints,
    }


def extended(seconds: list[float], turns: int) -> float:
    return sum(seconds) + (turns - len(seconds)) * statistics.mean(seconds[len(seconds) // 2 :])
