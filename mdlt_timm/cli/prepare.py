"""`mdlt prepare`."""

import argparse

from mdlt_timm.cli.source import add_source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.argument_default = argparse.SUPPRESS  # the defaults are those of `prepare`
    add_source(parser)
    add = parser.add_argument
    add("--out", required=True, metavar="SHARDS", help="a new or empty folder; an unfinished one is continued")
    add("--name", help="of the data, in reports and cards (default: the source's)")
    add("--size", type=int, help="reduce the shorter side to this, never enlarging; 0 keeps it (default 256)")
    add("--seed", type=int, help="of the split, the imbalance and the shuffle (default 0)")
    add("--skip-unreadable", action="store_true", help="leave out missing and unreadable images instead of stopping")
    add(
        "--value-range",
        nargs="+",
        metavar="VALUE",
        help="LOW HIGH: black and white in 16-bit and float images (default: from the data); `each`: image by image",
    )
    add("--shard-size", type=int, metavar="IMAGES", help="images per shard, about (default 1000)")
    add("--workers", type=int, help="processes (default: one per core)")

    add = parser.add_argument_group("splitting, where the source has no split").add_argument
    add("--val-per-pair", type=int, metavar="N", help="images of each domain and class (default: suits the data)")
    add("--test-per-pair", type=int, metavar="N", help="likewise")
    add("--burst-seconds", type=float, metavar="S", help="the longest gap in a burst; 0: no bursts (default 60)")
    add("--resplit", action="store_true", help="ignore the source's own split")
    add("--keep-split", metavar="OLD_SHARDS", help="leave their images in the splits they have, and deal only new ones")
    add("--unseen-domains", action="store_true", help="hold out whole domains for val and for test")

    add = parser.add_argument_group("imbalance on purpose, in the training split").add_argument
    add("--tail", choices=("exp", "step"), help="give every domain a long tail of this shape")
    add("--tail-ratio", type=float, metavar="R", help="largest class over smallest (default 100)")
    add("--head", type=int, metavar="N", help="images of the largest class (default: the domain's largest)")
    add("--backward", nargs="+", action="extend", metavar="DOMAIN", help="domains whose tail runs the other way")
    add("--balanced", nargs="+", action="extend", metavar="DOMAIN", help="domains without a tail")
    add("--zero-shot", nargs="+", action="extend", metavar="DOMAIN/CLASS", help="pairs that keep no training image")
    add("--thin-ratio", type=float, metavar="R", help="label shift: remove this share of some classes of each domain")
    add("--thin-classes", type=int, metavar="N", help="how many classes that is (default 2)")


def run(args: argparse.Namespace) -> None:
    from mdlt_timm.data.prepare import prepare

    prepare(**{name: value for name, value in vars(args).items() if name != "run"})
