"""A centroid refresh, validation, `evaluate` and `predict`, against the slower of the bare backbone and bare decoding.

`evaluate` and `predict` are whole calls of the Python API, loading the model included.
"""

import argparse
from contextlib import closing
from typing import Any

import torch
from PIL import Image

import mdlt_timm
from mdlt_timm.methods.boda import BoDALoss
from mdlt_timm.models.export import export
from mdlt_timm.training.batches import TrainingPass
from tools.rig import Rig
from tools.timing import add_model, add_source, medians, prepared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    add_model(parser)
    parser.add_argument("--rounds", type=int, default=3)


def run(args: argparse.Namespace) -> dict[str, Any]:
    with prepared(args) as shards, closing(Rig(shards, args)) as rig:
        subset, backbone, device = rig.subset, rig.network.backbone.eval(), rig.distributed.device
        classes, model = subset.shards.manifest.classes, shards.parent / "model"
        head = {"weight": torch.randn(len(classes), backbone.width), "bias": torch.zeros(len(classes))}
        export(backbone, head, model, {"classes": classes})
        files = [args.source / path for path in subset.shards.paths(subset.test)]
        size, count = args.image_size, rig.network.batch_size
        batch = torch.randn(count, 3, size, size, device=device).contiguous(memory_format=torch.channels_last)
        boda = BoDALoss(torch.from_numpy(subset.counts), backbone.width).to(device)

        @torch.no_grad()
        def bare() -> None:
            for _ in range(20):
                backbone(batch)

        works: dict[str, tuple[int, Any]] = {
            "bare backbone": (20 * count, bare),
            "bare decoding": (len(files), lambda: [Image.open(file).convert("RGB").size for file in files]),
            "refresh": (len(subset.train), lambda: boda.refresh(TrainingPass(rig.extractor, subset, 0, lambda z: z))),
            "validation": (len(subset.val), lambda: rig.extractor.features("val", subset.val, keep=True)),
            "evaluate": (len(subset.test), lambda: mdlt_timm.evaluate(model, shards)),
            "predict": (len(files), lambda: mdlt_timm.predict(model, files)),
        }
        times = medians({name: work for name, (_, work) in works.items()}, args.rounds)
    rates = {name: images / times[name] for name, (images, _) in works.items()}
    rates["bare decoding"] *= rig.distributed.cores
    limit = min(rates["bare backbone"], rates["bare decoding"])
    shares = {name: rate / limit for name, rate in rates.items() if not name.startswith("bare")}
    return {
        "speedup": min(shares.values()),
        "baseline": f"the slower of {args.model} at {size} px on a ready batch, and decoding on every core",
        "share of that rate": shares,
        "images per second": rates,
        "phases": times,
    }
