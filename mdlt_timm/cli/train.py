import argparse
import json
import os
from pathlib import Path
from typing import Any

import mdlt_timm
from mdlt_timm.errors import UserError

# Each flag is short for --set of its key.
FLAGS: dict[str, tuple[str, dict[str, Any]]] = {
    "--data": ("data.location", {"metavar": "SHARDS", "help": "a folder made by `mdlt prepare`, or its URL"}),
    "--model": ("model.name", {"metavar": "NAME", "help": "a timm name, local-dir:FOLDER or hf-hub:USER/REPO"}),
    "--no-pretrained": ("model.pretrained", {"action": "store_false", "help": "start from random weights"}),
    "--image-size": ("model.image_size", {"type": int, "metavar": "N"}),
    "--batch-size": ("batch_size", {"type": int, "metavar": "N", "help": "per domain, over all processes"}),
    "--steps": ("steps", {"type": int, "metavar": "N", "help": "of the representation stage"}),
    "--time-limit": ("time_limit", {"metavar": "TIME", "help": "90s, 10m or 2h: plan what is not given to fit it"}),
    "--seed": ("seed", {"type": int, "metavar": "N"}),
    "--holdout": (
        "data.holdout",
        {"nargs": "+", "action": "extend", "metavar": "DOMAIN", "help": "test on these only"},
    ),
    "--init": ("init.run", {"metavar": "RUN", "help": "take the representation stage from that run"}),
    "--precision": ("precision", {"choices": ["fp32", "bf16", "fp16"], "help": "default: what suits the device"}),
    "--workers": ("runtime.workers", {"type": int, "metavar": "N", "help": "decoding processes, for each process"}),
    "--activation-checkpointing": (
        "runtime.activation_checkpointing",
        {"action": "store_true", "help": "trade time for memory"},
    ),
    "--wandb": ("runtime.wandb", {"metavar": "ENTITY/PROJECT", "help": "log online; the default is offline"}),
    "--push": ("runtime.push", {"metavar": "USER/REPO", "help": "push the model to the Hub when training ends"}),
    "--public": ("runtime.public", {"action": "store_true", "help": "let --push make or update a public repository"}),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipes", nargs="+", metavar="RECIPE", help="a YAML file, or a name from `mdlt recipes`")
    parser.add_argument("--out", type=Path, metavar="RUN", help="the same command continues it")
    parser.add_argument("--dry-run", action="store_true", help="print the merged recipe and its sources; write nothing")
    parser.add_argument("--json", action="store_true", help="print results.json, or the dry run, as JSON")
    for flag, (key, options) in FLAGS.items():
        parser.add_argument(flag, dest=key, default=None, **options)
    parser.add_argument("--set", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="any other key")


def assignments(given: list[str]) -> dict[str, Any]:
    from mdlt_timm.config.recipes import parse

    settings = {}
    for assignment in given:
        key, equals, value = assignment.partition("=")
        if not (key and equals and value):
            raise UserError(f"--set takes KEY=VALUE, as in --set optimizer.lr=1e-4, not {assignment!r}.")
        settings[key] = parse(value, f"the value of --set {key}")
    return settings


def run(args: argparse.Namespace) -> None:
    flags = {key: value for key, _ in FLAGS.values() if (value := getattr(args, key)) is not None}
    settings = {**assignments(args.set), **flags}
    results = mdlt_timm.train(*args.recipes, out=args.out, settings=settings, dry_run=args.dry_run)
    if os.environ.get("RANK", "0") == "0":
        from mdlt_timm.reporting import console

        if args.json:
            print(json.dumps(results))
        else:
            print(console.annotated_recipe(results) if args.dry_run else console.run_summary(results, args.out))
