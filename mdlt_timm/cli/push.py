"""`mdlt push`."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="RUN")
    parser.add_argument("repo", metavar="USER/REPO")
    parser.add_argument("--public", action="store_true", help="make or update a public repository")
    parser.add_argument("--no-domain-names", action="store_true", help="number the domains instead of naming them")
    parser.add_argument("--checkpoints", action="store_true", help="add what it takes to continue the run elsewhere")


def run(args: argparse.Namespace) -> None:
    from mdlt_timm.integrations.hub.push import push
    from mdlt_timm.runs.folder import RunFolder

    folder, named = RunFolder(args.folder.expanduser()), not args.no_domain_names
    print(push(folder, args.repo, public=args.public, domain_names=named, checkpoints=args.checkpoints).url)
