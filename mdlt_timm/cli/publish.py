"""`mdlt publish`."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shards", metavar="SHARDS", help="a folder made by `mdlt prepare`")
    parser.add_argument("repo", metavar="USER/REPO", help="the dataset on the Hub; it is created if need be")
    parser.add_argument("--public", action="store_true", help="let everyone see the images (default: private)")


def run(args: argparse.Namespace) -> None:
    from mdlt_timm.integrations.hub.dataset import publish

    repo = publish(args.shards, args.repo, public=args.public)
    print(f"Published {repo.url} ({'private' if repo.private else 'public'}).")
    print(f"Train on it with --data hf://datasets/{repo.name}")
