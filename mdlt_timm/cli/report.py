"""`mdlt report`."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUNS", help="run folders, sweeps, or folders of them")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="for the tables, figures and page")
    parser.add_argument("--baseline", metavar="METHOD", help="for gains and times (default: erm, or else the first)")
    parser.add_argument("--wandb", metavar="ENTITY/PROJECT", help="also save a W&B Report, or update the last one")


def run(args: argparse.Namespace) -> None:
    from mdlt_timm.integrations.report import report

    report(args.runs, args.out, args.baseline, args.wandb)
