"""Build a stand-in for a data set: small, distinct JPEGs in <domain>/<class>/ folders, with the given counts.

    python tools/standin.py counts.csv --out /tmp/standin

The table has the columns `domain`, `class` and `images`. Each class has a pattern and each domain a tint, under noise,
so a model can learn the classes; an image compresses about as well as a photo of its size.
"""

import argparse
import csv
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from mdlt_timm.runtime import rng
from mdlt_timm.runtime.files import cores
from mdlt_timm.runtime.parallel import in_parallel
from mdlt_timm.runtime.progress import Progress

Pair = tuple[str, str]  # domain, class


def read_counts(table: Path) -> dict[Pair, int]:
    with table.open(newline="", encoding="utf-8-sig") as file:
        return {(row["domain"], row["class"]): int(row["images"]) for row in csv.DictReader(file)}


def build(counts: Mapping[Pair, int], out: Path, *, side: int = 96, seed: int = 0) -> None:
    """Images are 4:3, with `side` the shorter side. `out` must not exist."""
    out.mkdir(parents=True)
    with Progress("drawing", sum(counts.values()), "images") as progress:
        for count in in_parallel(partial(_draw_pair, out=out, side=side, seed=seed), counts.items(), cores()):
            progress.advance(count)


def _draw_pair(task: tuple[Pair, int], out: Path, side: int, seed: int) -> int:
    (domain, name), count = task
    folder = out / domain / name
    folder.mkdir(parents=True)
    pattern = rng.uniform(rng.key(seed, "class", name), 3 * 4 * 3).reshape(3, 4, 3)
    tint = rng.uniform(rng.key(seed, "domain", domain), 3)
    cells = max(1, side // 12)
    base = 110 * pattern.repeat(cells, 0).repeat(cells, 1) + 60 * tint
    random = np.random.default_rng(rng.key(seed, domain, name))
    for number in range(count):
        coarse = Image.fromarray((base + 85 * random.random(base.shape)).astype(np.uint8))
        coarse.resize((side * 4 // 3, side), Image.Resampling.BILINEAR).save(folder / f"{number:06d}.jpg", quality=75)
    return count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("counts", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--side", type=int, default=96, help="the shorter side, in pixels")
    parser.add_argument("--scale", type=float, default=1, help="multiply every count, keeping at least one image")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    counts = {pair: max(1, round(count * args.scale)) for pair, count in read_counts(args.counts).items() if count}
    build(counts, args.out, side=args.side, seed=args.seed)


if __name__ == "__main__":
    main()
