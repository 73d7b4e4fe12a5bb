"""The BoDA, BoDA-M, SMDG and CORAL terms, forward and backward, as shares of a training step at DomainNet's shape."""

import argparse
from functools import partial
from typing import Any

import torch

from mdlt_timm.config.resolve import ResolvedModel
from mdlt_timm.config.schema import Augment
from mdlt_timm.methods.alignment import coral
from mdlt_timm.methods.boda import BoDALoss
from mdlt_timm.methods.smdg import SMDGLoss
from mdlt_timm.models.backbone import Backbone
from mdlt_timm.models.extractor import Network
from mdlt_timm.runtime.distributed import Distributed
from tools.timing import add_model, medians

DOMAINS, CLASSES, REPEATS = 6, 345, 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.set_defaults(batch_size=32)
    parser.add_argument("--rounds", type=int, default=3)


def run(args: argparse.Namespace) -> dict[str, Any]:
    distributed, count = Distributed(), DOMAINS * args.batch_size
    backbone = Backbone.from_settings(
        ResolvedModel(name=args.model, pretrained=False, image_size=args.image_size), CLASSES
    )
    network, width = Network(backbone, distributed, Augment(), trains=True), backbone.width
    optimizer = torch.optim.Adam(backbone.train().parameters(), 1e-9, fused=True)
    inputs = network.input(torch.zeros(count, args.image_size, args.image_size, 3, dtype=torch.uint8))
    with distributed.device:
        z, present = torch.randn(count, width, requires_grad=True), torch.arange(DOMAINS)
        pairs = present.repeat_interleave(args.batch_size), torch.randint(CLASSES, (count,))
        counts, smdg = torch.randint(1, 500, (DOMAINS, CLASSES)), SMDGLoss(DOMAINS, CLASSES, width)
        boda, boda_m = (BoDALoss(counts, width, mahalanobis=chosen) for chosen in (False, True))
        for loss in (boda, boda_m):
            loss.refresh([(torch.randn(counts.numel(), width), *counts.nonzero().T)])  # type: ignore[list-item]

    def step() -> None:
        network.prepared(inputs).mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    def repeated(term: Any) -> None:
        for _ in range(REPEATS):
            term().backward()

    def semantic() -> torch.Tensor:
        smdg.commit(z, *pairs)
        return smdg(z, *pairs, present)

    terms = {"boda": lambda: boda(z, *pairs), "boda-m": lambda: boda_m(z, *pairs), "smdg": semantic}
    terms["coral"] = lambda: coral(z.view(DOMAINS, -1, width))
    times = medians({"step": step, **{name: partial(repeated, term) for name, term in terms.items()}}, args.rounds)
    times |= {name: times[name] / REPEATS for name in terms}
    return {
        "speedup": times["step"] / (times["step"] + max(times[name] for name in terms)),
        "baseline": f"a step without any term: {args.model}, {count} images, {counts.numel()} pairs × {width} features",
        "percent of a step": {name: 100 * times[name] / times["step"] for name in terms},
        "boda-m state, MB": sum(buffer.nbytes for buffer in boda_m.buffers()) / 1e6,
        "phases": times,
    }
