"""The training loader on one core, against the baseline's PIL pipeline on the original files.

`speedup` is for what a loader worker does, which is all that the host does beside a GPU. `with colour` adds the
colour augmentation and normalisation on the same core, as in a CPU run.
"""

import argparse
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, DataLoader, RandomSampler

from mdlt_timm.config.schema import Augment
from mdlt_timm.data.loading.augment import to_input
from mdlt_timm.data.loading.loader import Decoder, Request
from mdlt_timm.data.loading.sampler import BatchSampler
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.runtime import rng
from tools.baseline import read_splits
from tools.timing import add_source, medians, prepared

BATCHES, BATCH_SIZE = 10, 24


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    parser.add_argument("--image-size", type=int, default=224)


def run(args: argparse.Namespace) -> dict[str, Any]:
    torch.set_num_threads(1)
    with prepared(args) as folder:
        shards, settings = Shards(str(folder)), Augment()
        sampler = BatchSampler(shards, shards.rows("train"), key=0, batch_size=BATCH_SIZE, domains_per_batch=8)
        decode, count = Decoder(shards, args.image_size, settings), BATCHES * sampler(0).size
        files: Any = ConcatDataset(read_splits(args.source, args.split_file, args.image_size)["train"])
        theirs = DataLoader(files, BATCH_SIZE, sampler=RandomSampler(files, True, count))

        def ours(colour: bool) -> None:
            for step in range(BATCHES):
                rows = sampler(step).ravel()
                keys = rng.derive(step, np.arange(len(rows)))
                images = decode(Request(rows, keys))
                if colour:
                    to_input(images, keys, settings, torch.zeros(3, 1, 1), torch.ones(3, 1, 1))

        works: Any = {"mdlt": lambda: ours(False), "mdlt with colour": lambda: ours(True)}
        times = medians({**works, "baseline": lambda: sum(1 for _ in theirs)})
    return {
        "speedup": times["baseline"] / times["mdlt"],
        "baseline": f"torchvision's PIL transforms on the original files, to {args.image_size} px",
        "with colour": times["baseline"] / times["mdlt with colour"],
        "images per second": {name: count / spent for name, spent in times.items()},
        "phases": times,
    }
