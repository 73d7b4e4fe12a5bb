"""Training steps from shards, against a plain timm + webdataset + AMP loop and a batch already on the device."""

import argparse
from collections.abc import Callable
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
import webdataset

from mdlt_timm.training import batches
from tools.baseline import augmentation
from tools.rig import Rig
from tools.timing import add_model, add_source, medians, prepared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    add_model(parser)
    parser.add_argument("--steps", type=int, default=100, help="in each of four rounds")
    parser.add_argument("--compile", choices=["none", "kernels", "graphs"], default="none")


def _plain_loop(shards: Path, rig: Rig, args: argparse.Namespace) -> Callable[[], None]:
    device = rig.distributed.device
    files = sorted(map(str, shards.glob("train-*.tar")))
    samples = webdataset.WebDataset(files, resampled=True, shardshuffle=False).shuffle(1000).decode("pil")
    samples = samples.to_tuple("jpg", "cls").map_tuple(augmentation(args.image_size), int)
    options = {"num_workers": rig.distributed.default_workers(), "pin_memory": device.type == "cuda"}
    batches = iter(torch.utils.data.DataLoader(samples, rig.sampler(0).size, **options))  # type: ignore[arg-type]
    model = timm.create_model(args.model, num_classes=rig.subset.counts.shape[1]).to(device).eval()  # frozen statistics
    optimizer = torch.optim.Adam(model.parameters(), 5e-5)

    def steps() -> None:
        for images, labels in islice(batches, args.steps):
            with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
                logits = model(images.to(device, non_blocking=True))
                loss = F.cross_entropy(logits, labels.to(device, non_blocking=True))
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    return steps


def run(args: argparse.Namespace) -> dict[str, Any]:
    with prepared(args) as shards, closing(Rig(shards, args, **{"model.compile": args.compile})) as rig:
        engine, feed = rig.engine(), batches.images(rig.extractor, rig.sampler, 0, 4 * args.steps + 1)
        rows, inputs = next(feed)
        pairs = batches.pairs(rig.subset, rows, rig.distributed.device)

        def from_shards() -> None:
            for rows, inputs in islice(feed, args.steps):
                engine.train_step(0, inputs, *batches.pairs(rig.subset, rows, rig.distributed.device))

        def on_device() -> None:
            for _ in range(args.steps):
                engine.train_step(0, inputs, *pairs)

        times = medians({"mdlt": from_shards, "on device": on_device, "plain loop": _plain_loop(shards, rig, args)})
    return {
        "speedup": times["plain loop"] / times["mdlt"],
        "baseline": f"a plain timm + webdataset loop, with AMP on a GPU: {args.model} at {args.image_size} px",
        "share of the on-device rate": times["on device"] / times["mdlt"],
        "images per second": args.steps * rows.size / times["mdlt"],
        "phases": times,
    }
