"""The plan of a run: its augmentation, batch, image size and length, as far as no recipe or flag gives them."""

import math
import re
import time
from bisect import bisect_right
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from tqdm import tqdm

from mdlt_timm.config.resolve import Resolved, resolve, updated
from mdlt_timm.config.schema import MAIN_STAGE, Config
from mdlt_timm.data.loading.subset import Subset
from mdlt_timm.errors import UserError
from mdlt_timm.models.backbone import describe
from mdlt_timm.runtime.distributed import Distributed
from mdlt_timm.training.planning.memory import batch_images, plan_memory
from mdlt_timm.training.planning.pilot import Pilot
from mdlt_timm.training.planning.timing import Costs, measure, run_seconds, step_seconds

MAIN = f"stages.{MAIN_STAGE}."
LARGEST_DEFAULT_SIZE = 224  # DINOv2's own 518 would cost five times as much
SMALLEST_SIZE, PILOT_SIZE = 56, 64
USED = 0.9  # of the time limit, since the machine's speed wavers
ENOUGH_IMAGES = 9_600  # for fine-tuning to have done most of its work; only past it does time buy larger images
FEWEST_STEPS = 31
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
            costs = self._measure()
            if limit and is_open:
                costs = self._fit_into(limit, costs)
            self._estimate(costs, limit)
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

    def _needs_no_tuning(self) -> bool:
        return self.pilot.accuracy() > UNFAMILIAR and self._pilot(2 * PILOT_SIZE).accuracy() >= SEPARABLE

    def _batch_size(self, images: int) -> int:
        """Large data gets up to four times the batch, as the number of steps is bounded."""
        images = min(4 * images, max(images, len(self.subset.train) // 250))
        each = max(2, round(images / min(self.config.domains_per_batch, len(self.subset.training_domains))))
        return math.ceil(each / self.distributed.count) * self.distributed.count

    def _measure(self, more: dict[str, Any] | None = None) -> Costs:
        return measure(self.resolved(more), self.subset, self.distributed)

    def _seconds(self, costs: Costs, more: dict[str, Any]) -> float:
        """Of the whole command, with these settings at the size of `costs`."""
        try:
            config = self.resolved({**more, "model.image_size": costs.size})
        except UserError:  # too few steps for a penalty to start: that is refused once the plan stands
            return 0
        return time.perf_counter() - self.started + run_seconds(config, self.subset, costs, self.distributed)

    def _fit_into(self, limit: float, costs: Costs) -> Costs:
        config, settings, budget = self.config, self.plan.settings, USED * limit
        if self._seconds(costs, {}) <= budget:
            return costs
        main = config.running().get(MAIN_STAGE)
        tunes = bool(main and not (main.steps or main.epochs or main.fit))
        usual = self.resolved().stages[MAIN_STAGE].steps if tunes else 0
        batch = batch_images(self.resolved(), self.subset)
        smaller = range((costs.size - 1) // self.unit * self.unit, SMALLEST_SIZE - 1, -self.unit)
        sizes = [costs.size, *(() if config.model.image_size else smaller)]

        def largest(among: list[int], more: dict[str, Any]) -> int:
            return next((size for size in among if self._seconds(costs.at(size), more) <= budget), among[-1])

        def lasting(steps: int, at: Costs) -> dict[str, Any]:
            """Validation may take a tenth of the stage."""
            if not main or main.validate_every:
                return {f"{MAIN}steps": steps}
            resolved = self.resolved({"model.image_size": at.size})
            step = step_seconds(resolved, resolved.stages[MAIN_STAGE], self.subset, at, self.distributed)
            every = math.ceil(10 * len(self.subset.val) * at.forward / self.distributed.count / step)
            return {
                f"{MAIN}steps": steps,
                f"{MAIN}validate_every": math.ceil((steps - 1) / max(1, min(3, steps // every))),
            }

        # A head gains little from more images of its commonest pairs, and the rest of the run gains much from the time.
        fits = [name for name, stage in config.running().items() if stage.fit and not stage.fit_images]
        images: int = max(4096, 32 * self.subset.counts.shape[1])
        shortest = lasting(FEWEST_STEPS, costs) if tunes else {}
        fewest = max(512, 8 * int(np.count_nonzero(self.subset.counts)))

        def capped(most: int) -> dict[str, int]:
            return {f"stages.{name}.fit_images": most for name in fits if most < len(self.subset.train)}

        def least(most: int) -> float:
            return self._seconds(costs.at(sizes[-1]), shortest | capped(most))

        images = max(images, fewest)
        while images // 2 >= fewest and least(images) > max(budget, least(fewest) + budget / 10):
            images //= 2
        if capped(images):
            settings |= capped(images)
            self.plan.reasons.append(f"For time, classifiers are fitted to {images:,} of the training images.")

        if not tunes:
            size = largest(sizes, {})
        else:
            assert main
            side = self.pilot.image_side()
            detailed = [size for size in sizes if size <= 1.5 * side] or sizes[-1:]
            size = largest(detailed, lasting(min(usual, ENOUGH_IMAGES // batch + 1), costs))
            alone = "+" not in config.name and not main.penalties  # or another method's parts would go unused
            if main.only_if_better and alone and "skip" not in main.model_fields_set:
                frozen = largest(sizes, {f"{MAIN}skip": True})
                no_time = self._seconds(costs.at(size), shortest) > budget
                if no_time or (frozen in detailed and frozen >= 1.5 * size and self._needs_no_tuning()):
                    size, tunes, settings[f"{MAIN}skip"] = frozen, False, True
                    why = (
                        "there is no time for it"
                        if no_time
                        else "the pretrained features already tell the classes apart"
                    )
                    self.plan.reasons.append(f"No fine-tuning: {why}, so the time goes into larger images.")

        for larger in reversed(sizes[: sizes.index(size) + 1]):  # some architectures take only some sizes
            try:
                costs = costs if larger == costs.size else self._measure({"model.image_size": larger})
                break
            except UserError:
                continue
        settings["model.image_size"] = costs.size
        if tunes:
            options = range(min(usual, FEWEST_STEPS), usual + 1, 10)
            fitting = bisect_right(options, budget, key=lambda steps: self._seconds(costs, lasting(steps, costs)))
            settings |= lasting(options[max(0, fitting - 1)], costs)
        return costs

    def _estimate(self, costs: Costs, limit: float | None) -> None:
        config = self.resolved()
        seconds = self._seconds(costs, {})
        memory, _ = plan_memory(config, self.subset, costs.footprint, self.distributed)
        self.plan.estimate = {"seconds": round(seconds, 1), "memory_gb": round(memory / 2**30, 2)}
        batch = batch_images(config, self.subset)
        tuned = [stage.steps for stage in config.running().values() if stage.trains == "all"]
        work = f"{sum(tuned):,} steps of {batch} images" if tuned else "a frozen backbone"
        line = f"Plan: {costs.size} px, {work}. About {tqdm.format_interval(seconds)} and {memory / 2**30:.1f} GB"
        if limit:
            line += f", {'within' if seconds <= limit else 'OVER'} the --time-limit of {tqdm.format_interval(limit)}"
        self.plan.reasons.append(f"{line}.")
