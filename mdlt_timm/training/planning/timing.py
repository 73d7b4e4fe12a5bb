"""How long a run takes: a few timed batches, times the work that its stages hold."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

from mdlt_timm.config.resolve import Resolved, ResolvedStage
from mdlt_timm.data.loading.loader import MOST_THREADS, Decoder, Request
from mdlt_timm.data.loading.subset import Subset
from mdlt_timm.evaluation.analysis import sample_rows
from mdlt_timm.methods.objective import Objective
from mdlt_timm.models.backbone import Backbone
from mdlt_timm.models.extractor import Network
from mdlt_timm.runtime.distributed import Distributed
from mdlt_timm.training.batches import views_per_image
from mdlt_timm.training.fitting import fit_images
from mdlt_timm.training.planning.memory import Footprint, batch_images, plan_memory

# Seconds that depend little on the run, measured on one core of an AMD EPYC.
REPORT, TRACKING, EXPORT, HEAD_STEP = 8.0, 2.0, 2.0, 0.002


@dataclass(frozen=True)
class Costs:
    """Seconds, in one process."""

    size: int
    decoding: float  # of an image, as far as workers don't hide it
    forward: float  # of an image
    backward: float  # the same, with its forward pass
    update: float  # of a step's optimizer
    product: float  # of a multiplication and addition in a large matrix product
    building: float  # the backbone
    width: int
    footprint: Footprint

    def at(self, size: int) -> "Costs":
        """A guess at another image size."""
        scale = (size / self.size) ** 2
        footprint = replace(self.footprint, per_image=int(self.footprint.per_image * scale))
        return replace(
            self, size=size, forward=self.forward * scale, backward=self.backward * scale, footprint=footprint
        )


def measure(config: Resolved, subset: Subset, distributed: Distributed) -> Costs:
    """On random weights, which take the same time."""
    gpu, started = distributed.device.type == "cuda", time.perf_counter()
    backbone = Backbone.from_settings(config.model.model_copy(update={"pretrained": False}), subset.counts.shape[1])
    building = time.perf_counter() - started
    if config.runtime.activation_checkpointing:
        backbone.checkpoint_activations()
    footprint, network = Footprint.of(backbone), Network(backbone, distributed, config.augment, trains=False)

    def timed(work: Callable[[], object], repeats: int = 2) -> float:
        times = []
        for _ in range(1 + repeats):  # the first pays for tuning and allocation
            started = time.perf_counter()
            work()
            if gpu:
                torch.cuda.synchronize()
            times.append(time.perf_counter() - started)
        return float(np.mean(times[1:]))

    decode = Decoder(subset.shards, backbone.image_size, config.augment)
    sample = Request(subset.train[:32])
    decoding = timed(lambda: decode(sample), 1) / len(sample.rows)
    images = decode(sample)[torch.arange(network.batch_size) % len(sample.rows)]
    forward = timed(lambda: network.features(images)) / len(images)
    backward = update = 0.0
    if any(stage.trains == "all" for stage in config.running().values()):
        piece = plan_memory(config, subset, footprint, distributed)[1]
        count = min(piece or math.inf, batch_images(config, subset) // distributed.count, max(4, len(images)))
        inputs = network.input(images[torch.arange(count) % len(images)])
        backbone.train()
        backward = timed(lambda: backbone(inputs).float().mean().backward(), 1) / count
        optimizer = torch.optim.Adam([weight for weight in backbone.parameters() if weight.requires_grad], fused=True)
        update = 1.5 * timed(optimizer.step, 1)  # the half is for averaging and clearing
    matrix = torch.ones(1024, 512, device=distributed.device)
    product = timed(lambda: matrix @ matrix.T) / (1024 * 1024 * 512)
    if workers := distributed.default_workers() if config.runtime.workers is None else config.runtime.workers:
        decoding = max(0, decoding * min(MOST_THREADS, torch.get_num_threads()) / workers - forward)
    return Costs(backbone.image_size, decoding, forward, backward, update, product, building, backbone.width, footprint)


def step_seconds(
    config: Resolved, stage: ResolvedStage, subset: Subset, costs: Costs, distributed: Distributed
) -> float:
    images = batch_images(config, subset) / distributed.count
    piece = plan_memory(config, subset, costs.footprint, distributed)[1]
    again = costs.forward * (1 - 1 / math.ceil(images / piece)) if piece else 0
    return (
        images * (costs.decoding + stage.update.backbone_passes * (costs.backward + again)) + costs.update + HEAD_STEP
    )


def run_seconds(config: Resolved, subset: Subset, costs: Costs, distributed: Distributed) -> float:
    """From now to the end of the run. Features are computed once for each state of the backbone."""
    counts, runtime = subset.counts, config.runtime
    seconds = 2 * costs.building + EXPORT + REPORT * runtime.report + TRACKING * runtime.track
    passes, known = 0, dict[str, int]()  # images through the backbone; those of each split that are still at hand

    def need(split: str, images: int) -> int:
        missing, known[split] = images * (known.get(split, 0) < images), max(images, known.get(split, 0))
        return missing

    stages = list(config.running().items())
    borrowed = list(config.stages).index(config.init.stage) + 1 if config.init else 0
    for _, stage in stages[borrowed:]:
        if stage.fit:
            images = fit_images(stage, subset, costs.width)
            passes += need("train", images)
            seconds += stage.fit.products * images * costs.width * (counts.shape[1] + 16) * costs.product
        elif stage.trains == "head":
            views = int((views_per_image(stage, counts) * counts).sum())
            draws = stage.steps * batch_images(config, subset)
            passes += round(views * -math.expm1(-draws / views))  # only those that some step draws
            seconds += stage.steps * HEAD_STEP
        else:
            known.clear()
            seconds += stage.steps * step_seconds(config, stage, subset, costs, distributed)
            passes += len(subset.val) * math.ceil((stage.steps - 1) / stage.validate_every) * (not stage.is_pretext)
        if not stage.fit:
            passes += len(subset.train) * _refreshes(stage, subset, costs.width)
        if not stage.is_pretext:
            passes += need("test", len(subset.test)) + (need("val", len(subset.val)) if stage.trains == "head" else 0)
    if runtime.report and "train" not in known:
        passes += len(sample_rows(subset))
    return seconds + passes * (costs.decoding + costs.forward) / distributed.count


def _refreshes(stage: ResolvedStage, subset: Subset, width: int) -> int:
    if not stage.penalties:
        return 0
    parts = Objective(stage, torch.from_numpy(subset.counts[subset.training_domains]), width).parts()
    steps = min(stage.steps, 20_000)
    return round(sum(part.refreshes(step) for part in parts for step in range(steps)) * stage.steps / steps)
