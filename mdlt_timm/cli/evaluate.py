import argparse
import json
import os


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run folder, an exported folder or hf-hub:USER/REPO")
    parser.add_argument("--precision", choices=["fp32", "bf16", "fp16"], help="default: what suits the device")
    parser.add_argument("--workers", type=int, choices=range(257), metavar="N", help="decoding processes")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--data", required=True, metavar="SHARDS", help="a folder made by `mdlt prepare`, or its URL")
    parser.add_argument("--split", choices=["train", "val", "test"], default="test")
    parser.add_argument(
        "--keep-overlap", action="store_true", help="score copies and group-mates of training images too"
    )
    parser.add_argument("--json", action="store_true")


def run(args: argparse.Namespace) -> None:
    from mdlt_timm.config.schema import Runtime
    from mdlt_timm.inference.evaluate import evaluate
    from mdlt_timm.reporting.console import accuracy_table

    runtime = Runtime(workers=args.workers)
    metrics = evaluate(
        args.model,
        args.data,
        split=args.split,
        keep_overlap=args.keep_overlap,
        precision=args.precision,
        runtime=runtime,
    )
    if os.environ.get("RANK", "0") == "0":
        print(json.dumps(metrics) if args.json else accuracy_table({args.split: metrics}))
