import argparse
from pathlib import Path

from mdlt_timm.cli import train

FLAGS = (
    "--model",
    "--no-pretrained",
    "--image-size",
    "--batch-size",
    "--steps",
    "--time-limit",
    "--precision",
    "--workers",
    "--wandb",
)


def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:

    parser.add_argument("sweep", metavar="SWEEP", help="a YAML file, or a name from `mdlt recipes`")
    parser.add_argument("--out", required=True, type=Path, metavar="RUNS", help="the same command continues it")
    for flag, metavar, text in (
        ("--data", "[NAME=]SHARDS", "where a data set lies, or a folder that holds each under its name"),
        ("--only", "NAME", "just these methods or data sets"),
        ("--set", "KEY=VALUE", "any key, for every run"),
    ):
        parser.add_argument(flag, metavar=metavar, help=text, nargs="+", action="extend", default=[])
    parser.add_argument("--seeds", type=count, metavar="N", help="seeds 0 to N - 1, instead of the file's")
    parser.add_argument("--trials", type=count, metavar="N", help="settings to try; 1 turns the search off")
    parser.add_argument("--parallel", type=count, metavar="N", help="runs at a time; default: one per GPU")
    parser.add_argument(
        "--print",
        nargs="?",
        type=int,
        choices=range(1, 5),
        const=None,
        default=False,
        metavar="WAVE",
        help="print the unfinished jobs, or those of one wave (1 to 4), instead of running them",
    )
    for flag in FLAGS:
        key, options = train.FLAGS[flag]
        parser.add_argument(flag, dest=key, default=None, **options)


def run(args: argparse.Namespace) -> None:
    from mdlt_timm.sweeps.run import commands, plan, run_sweep
    from mdlt_timm.sweeps.schema import load_sweep

    keys = [train.FLAGS[flag][0] for flag in FLAGS]
    flags = {key: value for key in keys if (value := getattr(args, key)) is not None}
    sweep = load_sweep(args.sweep, seeds=args.seeds, trials=args.trials)
    planned = plan(sweep, args.out, args.data, args.only, train.assignments(args.set) | flags)
    if args.print is False:
        run_sweep(planned, args.parallel)
    else:
        for line in commands(planned, args.print):
            print(line)
