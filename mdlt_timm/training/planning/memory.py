"""How much memory a run takes, and in what pieces a batch must go through the backbone to fit."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch

from mdlt_timm.config.resolve import Resolved
from mdlt_timm.data.loading.subset import Subset
from mdlt_timm.models.backbone import Backbone
from mdlt_timm.runtime.distributed import Distributed

LIBRARIES = {"cpu": 1.1 * 2**30, "cuda": 0.8 * 2**30}
# Copies of the trained weights: the gradient, Adam's two moments and the best so far; and on the host, a checkpoint.
TRAINING_COPIES = {"cpu": 9, "cuda": 5}
SMALLEST_GPU = 2**30  # what fits here fits any, and the device need not be asked
SLACK = 1.25  # gradients of activations, and what the allocator cannot reuse


def available_bytes(distributed: Distributed) -> float:
    """For one process. From the machine's total, not what is free, so that the pieces repeat between launches."""
    if distributed.device.type == "cuda":
        return 0.9 * torch.cuda.get_device_properties(distributed.device).total_memory
    limits = [psutil.virtual_memory().total * 0.6]  # a laptop's other programs need the rest
    with suppress(OSError):  # a container or a Slurm job may have less than the machine
        group = Path("/sys/fs/cgroup" + Path("/proc/self/cgroup").read_text().strip().rpartition(":")[2])
        given = [file.read_text().strip() for at in (group, *group.parents) for file in at.glob("memory.max")]
        limits += [0.9 * int(limit) for limit in given if limit.isdigit()]
    return min(limits) / distributed.on_node


@dataclass(frozen=True)
class Footprint:
    """Of a backbone, in bytes."""

    weights: int
    trained: int
    per_image: int
    moving_statistics: bool = False

    @classmethod
    def of(cls, backbone: Backbone) -> "Footprint":
        weights = list(backbone.parameters())
        trained = sum(weight.nbytes for weight in weights if weight.requires_grad)
        moving = bool(backbone.batchnorms()) and not backbone.frozen_statistics
        return cls(sum(weight.nbytes for weight in weights), trained, backbone.activation_bytes(), moving)


def batch_images(config: Resolved, subset: Subset) -> int:
    """Of one step, over all domains and processes."""
    return min(config.domains_per_batch, len(subset.training_domains)) * config.batch_size


def plan_memory(
    config: Resolved, subset: Subset, footprint: Footprint, distributed: Distributed
) -> tuple[float, int | None]:
    """The peak of one process in bytes, and the most images in a piece if the whole batch would not fit."""
    kind, runtime = distributed.device.type, config.runtime
    fixed = LIBRARIES[kind] + 3 * footprint.weights
    if kind == "cpu":
        decoded = len(subset.val) * 3 * config.model.image_size**2
        fixed += min(decoded, runtime.image_cache_gb * 2**30) / distributed.count
    stages = [stage for stage in config.running().values() if stage.trains == "all"]
    if not stages:
        return fixed, None
    fixed += footprint.trained * (TRAINING_COPIES[kind] + 3 * any("average" in stage.chosen() for stage in stages))
    per_image = SLACK * footprint.per_image * (1 if config.precision == "fp32" else 0.6)
    images = batch_images(config, subset) // distributed.count
    whole = fixed + images * per_image
    if kind == "cuda" and not runtime.memory_gb and whole <= SMALLEST_GPU:
        return whole, None
    room = (runtime.memory_gb * 2**30 if runtime.memory_gb else available_bytes(distributed)) - fixed
    # BatchNorm that trains takes its statistics from the images that pass together, so pieces would change them.
    if images * per_image <= room or footprint.moving_statistics:
        return whole, None
    piece = max(1, int(room / per_image))
    return fixed + piece * per_image, piece
