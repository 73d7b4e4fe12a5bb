"""`mdlt inspect`."""

import argparse
import json
import shutil
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shards", metavar="SHARDS", help="a folder or a URL; no image is read")
    parser.add_argument("--json", action="store_true", help="print every number as JSON")
    parser.add_argument("--figure", type=Path, metavar="FILE", help="draw the label distribution: .png, .svg or .pdf")
    parser.add_argument("--many", type=int, default=100, metavar="N", help="many-shot is above N images (default 100)")
    parser.add_argument("--few", type=int, default=20, metavar="N", help="few-shot is up to N images (default 20)")


def run(args: argparse.Namespace) -> None:
    from mdlt_timm.reporting.dataset.inspection import as_text, inspect

    facts = inspect(args.shards, many=args.many, few=args.few, figure=args.figure)
    print(json.dumps(facts, allow_nan=False) if args.json else as_text(facts, shutil.get_terminal_size().columns))
