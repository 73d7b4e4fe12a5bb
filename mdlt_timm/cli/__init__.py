"""Argument parsing and nothing else.

Each command is a module with `add_arguments(parser)` and `run(args)`. Heavy imports belong inside `run`, which keeps
`--help` instant.
"""

import argparse
import errno
import importlib
import os
import sys
import time
from collections.abc import Sequence
from typing import NoReturn

from mdlt_timm.errors import UserError, printable
from mdlt_timm.runtime import process

COMMANDS = {
    "prepare": "turn images into webdataset shards",
    "inspect": "show the counts and imbalance of shards",
    "publish": "upload shards as a Hugging Face dataset",
    "train": "run every stage of a recipe, then test, export and report",
    "evaluate": "score a model on shards",
    "predict": "classify image files",
    "sweep": "run a grid of methods, data sets, settings and seeds",
    "report": "turn runs into tables and a page",
    "push": "upload a run's model to the Hugging Face Hub",
    "recipes": "list the shipped recipes, or show one",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"mdlt: {message}. See `{self.prog} --help`.\n")


def main(argv: Sequence[str] | None = None) -> int:
    process.own()
    argv = sys.argv[1:] if argv is None else argv
    parser = Parser(prog="mdlt", description="Fine-tune timm classifiers on multi-domain, long-tailed data.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name in argv[:1]:
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    args = parser.parse_args(argv)
    try:
        return args.run(args) or 0
    except UserError as error:
        message, status = str(error), 1
    except BrokenPipeError:
        return 141
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        mend = "Free some space and run the same command again." if full else "Check the path and its permissions."
        message, status = f"{error}. {mend}", 1
    except KeyboardInterrupt as interrupt:
        message, status = str(interrupt) or "interrupted. Run the same command again to continue.", 130
    if os.environ.get("LOCAL_RANK", "0") != "0":
        if status == 130:
            return status
        time.sleep(5)  # if the first process has the same news, the launcher ends this one before it repeats them
    print(f"mdlt: {printable(message)}", file=sys.stderr)
    return status
