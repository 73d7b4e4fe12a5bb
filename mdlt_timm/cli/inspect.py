"""`mdlt inspect`."""

import argparse
import json
import shutil
from pathlib import Path

from mdlt_timm.errors import UserError

FIGURE_SUFFIXES = (".png", ".svg", ".pdf")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shards", metavar="SHARDS", help="a folder or a URL; no image is read")
    parser.add_argument("--json", action="store_true", help="print every number as JSON")
    parser.add_argument("--figure", type=Path, metavar="FILE", help="draw the label distribution: .png, .svg or .pdf")
    parser.add_argument("--many", type=int, default=100, metavar="N", help="many-shot is above N images (default 100)")
    parser.add_argument("--few", type=int, default=20, metavar="N", help="few-shot is up to N images (default 20)")


def run(args: argparse.Namespace) -> None:
    if not 0 <= args.few <= args.many:
        raise UserError(f"--few must lie between 0 and --many ({args.many}), but is {args.few}.")
    if args.figure and args.figure.suffix.lower() not in FIGURE_SUFFIXES:
        raise UserError(f"cannot draw to {args.figure}. End the name in {', '.join(FIGURE_SUFFIXES)}.")

    from mdlt_timm.data.shards.reader import Shards
    from mdlt_timm.reporting.dataset.inspection import as_text, describe

    shards = Shards(args.shards)
    facts = describe(shards, args.many, args.few)
    if args.figure:
        from mdlt_timm.reporting.dataset.distribution import distribution_figure

        figure = distribution_figure(shards.counts(shards.rows("train")), facts["domains"], facts["classes"])
        args.figure.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(args.figure, dpi=150)
    print(json.dumps(facts, allow_nan=False) if args.json else as_text(facts, shutil.get_terminal_size().columns))
