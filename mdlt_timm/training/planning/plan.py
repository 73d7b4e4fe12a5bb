"""The plan of a run: its augmentation, batch, image size and length, as far as no recipe or flag gives them."""

import math
import re
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from tqdm import tqdm

from mdlt_timm.config.resolve import Resolved, resolve, updated
from mdlt_timm.config.schema import Config
from mdlt_timm.data.loading.subset import Subset
from mdlt_timm.errors import UserError
from mdlt_timm.models.backbone import describe
from mdlt_timm.runtime.distributed import Distributed
from mdlt_timm.training.planning.budget import Budget
from mdlt_timm.training.planning.memory import batch_images, plan_memory
from mdlt_timm.training.planning.pilot import Pilot
from mdlt_timm.training.planning.timing import Costs, measure, run_seconds

LARGEST_DEFAULT_SIZE = 224  # DINOv2's own 518 would cost five times as much
PILOT_SIZE = 64
# Accuracies of the pilot. From the last, at twice its size, large images on a frozen backbone beat tuning on small.
UNFAMILIAR, FAMILIAR, SEPARABLE = 0.45, 0.65, 0.85


@dataclass
class Plan:
    settings: dict[str, Any] = field(default_factory=dict)  # by dotted key
    reasons: list[str] = field(default_factory=list)
    estimate: dict[str, float] | None = None  # seconds and memory_gb


class Planner:
    def __init__(self, config: Config, subset: Subset, distributed: Distributed, started: float) -> None:
        """`started` is when the command began, by `time.perf_counter`."""
        self.config, self.subset, self.distributed, self.started = config, subset, distributed, started
        self.plan, described = Plan(), describe(config.model.name)
        patch = re.search(r"patch(\d+)", described.get("architecture") or config.model.name)
        self.unit = int(patch[1]) if patch and int(patch[1]) > 4 else 32  # sizes in between would waste pixels
        native, manifest = described["input_size"][-1], subset.shards.manifest
        self.largest = native if native <= 256 else LARGEST_DEFAULT_SIZE
        if manifest.reduced and manifest.size < self.largest:
            self.largest = manifest.size // self.unit * self.unit if patch else manifest.size
        self.pilot = self._pilot(PILOT_SIZE)

    def _pilot(self, size: int) -> Pilot:
        small = min(self.config.model.image_size or self.largest, math.ceil(size / self.unit) * self.unit)
        sizes: tuple[dict[str, Any], ...] = ({"model.image_size": small}, {})
        return Pilot(lambda: [self.resolved(more).model for more in sizes], self.subset, self.distributed)

    def resolved(self, more: dict[str, Any] | None = None) -> Resolved:
        config = updated(self.config, self.plan.settings | (more or {}))
        sizes = self.subset.counts.sum(1)[self.subset.training_domains].tolist()
        return resolve(config, sizes, len(self.subset.val), config.model.image_size or max(self.largest, 8))

    def run(self, *, estimate: bool) -> Plan:
        config, plan = self.config, self.plan
        if config.batch_images and "batch_size" not in config.model_fields_set:
            plan.settings["batch_size"] = self._batch_size(config.batch_images)
        if not config.augment.model_fields_set & {"crop_area", "crop_aspect"}:
            plan.settings["augment.crop_aspect"] = "image"
        self.resolved()  # whatever it refuses is refused before any long work
        limit = config.time_limit or (config.cpu_time_limit if self.distributed.device.type == "cpu" else None)
        is_open = not (config.model.image_size and all(stage.steps for stage in config.stages.values()))
        if any(not stage.fit and not stage.skip for stage in config.stages.values()):
            self.pilot.choose_augmentation(config.augment.model_fields_set, plan.settings, plan.reasons)
        for name, stage in config.running().items():
            if stage.optimizer.highest_lr:
                self._choose_rate(f"stages.{name}.optimizer.", stage.optimizer.lr, stage.optimizer.highest_lr)
        if estimate or config.time_limit or (is_open and (limit or config.batch_images)):
            costs = self.measure()
            if limit and is_open:
                costs = Budget(self, limit, costs).spend()
            self._estimate(costs, limit)
        if self.distributed.device.type != "cpu":  # a full garbage collection takes a third of a second
            self.distributed.accelerator.free_memory()  # of the backbones that were tried
        return plan

    def _choose_rate(self, key: str, lowest: float, highest: float) -> None:
        """Features that serve already are best moved little, and those that don't must move far."""
        accuracy = self.pilot.accuracy()
        rate = float(f"{np.exp(np.interp(accuracy, (UNFAMILIAR, FAMILIAR), np.log([highest, lowest]))):.1e}")
        self.plan.settings |= {f"{key}lr": rate, f"{key}highest_lr": None}
        self.plan.reasons.append(
            f"Learning rate {rate:g}, as a pilot on the pretrained features scores {accuracy:.0%}."
        )

    def needs_no_tuning(self) -> bool:
        return self.pilot.accuracy() > UNFAMILIAR and self._pilot(2 * PILOT_SIZE).accuracy() >= SEPARABLE

    def measure(self, more: dict[str, Any] | None = None) -> Costs:
        return measure(self.resolved(more), self.subset, self.distributed)

    def seconds(self, costs: Costs, more: dict[str, Any]) -> float:
        """Of the whole command, with these settings at the size of `costs`."""
        try:
            config = self.resolved({**more, "model.image_size": costs.size})
        except UserError:  # too few steps for a penalty to start: that is refused once the plan stands
            return 0
        return time.perf_counter() - self.started + run_seconds(config, self.subset, costs, self.distributed)

    def _batch_size(self, images: int) -> int:
        """Large data gets up to four times the batch, as the number of steps is bounded."""
        images = min(4 * images, max(images, len(self.subset.train) // 250))
        each = max(2, round(images / min(self.config.domains_per_batch, len(self.subset.training_domains))))
        return math.ceil(each / self.distributed.count) * self.distributed.count

    def _estimate(self, costs: Costs, limit: float | None) -> None:
        config = self.resolved()
        seconds = self.seconds(costs, {})
        memory, _ = plan_memory(config, self.subset, costs.footprint, self.distributed)
        self.plan.estimate = {"seconds": round(seconds, 1), "memory_gb": round(memory / 2**30, 2)}
        batch = batch_images(config, self.subset)
        tuned = [stage.steps for stage in config.running().values() if stage.trains == "all"]
        work = f"{sum(tuned):,} steps of {batch} images" if tuned else "a frozen backbone"
        line = f"Plan: {costs.size} px, {work}. About {tqdm.format_interval(seconds)} and {memory / 2**30:.1f} GB"
        if limit:
            line += f", {'within' if seconds <= limit else 'OVER'} the --time-limit of {tqdm.format_interval(limit)}"
        self.plan.reasons.append(f"{line}.")
