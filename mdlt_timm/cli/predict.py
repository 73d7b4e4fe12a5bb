import argparse
import io
import sys
from pathlib import Path

from mdlt_timm.cli.evaluate import add_model_arguments
from mdlt_timm.errors import UserError
from mdlt_timm.runtime.files import atomic, write_csv


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("inputs", nargs="+", metavar="IMAGE_OR_FOLDER", help="folders are searched recursively")
    parser.add_argument("--out", type=Path, metavar="CSV", help="default: stdout")
    parser.add_argument("--overwrite", action="store_true", help="replace --out if it exists")
    parser.add_argument("--top", type=int, default=3, metavar="K", help="classes per image (default 3)")


def run(args: argparse.Namespace) -> None:
    if args.out:
        if args.out.is_dir():
            raise UserError(f"{args.out} is a folder. Give --out a file name, such as {args.out / 'predictions.csv'}.")
        if args.out.exists() and not args.overwrite:
            raise UserError(f"{args.out} exists. Choose another --out, or add --overwrite.")
        args.out.parent.mkdir(parents=True, exist_ok=True)

    from mdlt_timm.inference.predict import predict

    results = predict(args.model, args.inputs, top=args.top, precision=args.precision, workers=args.workers)
    places = ["", *(f"_{place}" for place in range(2, len(results[0][1]) + 1))]
    rows = [["path", *(f"{column}{place}" for place in places for column in ("prediction", "confidence"))]]
    rows += [[str(path), *(cell for name, p in ranked for cell in (name, f"{p:.6f}"))] for path, ranked in results]
    if args.out:
        with atomic(args.out) as scratch, scratch.open("w", encoding="utf-8", errors="surrogateescape") as file:
            write_csv(file, rows)
    else:
        if isinstance(sys.stdout, io.TextIOWrapper):  # a file name need not be UTF-8
            sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
        write_csv(sys.stdout, rows)
