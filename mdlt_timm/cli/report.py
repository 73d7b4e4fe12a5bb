"""`mdlt report`."""

import argparse
import re
import sys
from pathlib import Path

from mdlt_timm.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUNS", help="run folders, sweeps, or folders of them")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="for the tables, figures and page")
    parser.add_argument("--baseline", metavar="METHOD", help="for gains and times (default: erm, or else the first)")
    parser.add_argument("--wandb", metavar="ENTITY/PROJECT", help="also save a W&B Report, or update the last one")


def run(args: argparse.Namespace) -> None:
    if args.wandb is not None and not re.fullmatch(r"[^/\s]+/[^/\s]+", args.wandb):
        raise UserError(f"--wandb takes ENTITY/PROJECT, not {args.wandb!r}.")

    from mdlt_timm.reporting.comparison.page import PAGE, find_runs, write_comparison

    out = args.out.expanduser()
    print(write_comparison(args.runs, out, args.baseline), end="")
    print(f"tables and page: {out / PAGE}", file=sys.stderr)
    if args.wandb:
        from mdlt_timm.integrations.wandb.report import save_report

        print(f"W&B Report: {save_report(find_runs(args.runs), out, args.wandb)}", file=sys.stderr)
