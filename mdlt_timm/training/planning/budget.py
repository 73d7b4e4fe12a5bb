"""What a run gives up to keep a time limit: images for its fits, then image size, then steps or fine-tuning itself."""

import math
from bisect import bisect_right
from typing import TYPE_CHECKING, Any

import numpy as np

from mdlt_timm.config.schema import MAIN_STAGE
from mdlt_timm.errors import UserError
from mdlt_timm.training.planning.memory import batch_images
from mdlt_timm.training.planning.timing import Costs, step_seconds

if TYPE_CHECKING:
    from mdlt_timm.training.planning.plan import Planner

MAIN = f"stages.{MAIN_STAGE}."
USED = 0.9  # of the time limit, since the machine's speed wavers
ENOUGH_IMAGES = 9_600  # for fine-tuning to have done most of its work; only past it does time buy larger images
SMALLEST_SIZE, FEWEST_STEPS = 56, 31


class Budget:
    """Adds to the planner's plan. `costs` were measured at the largest size."""

    def __init__(self, planner: "Planner", limit: float, costs: Costs) -> None:
        self.planner, self.plan, self.subset = planner, planner.plan, planner.subset
        self.seconds, self.costs = USED * limit, costs
        self.main = main = planner.config.running().get(MAIN_STAGE)
        self.tunes = bool(main and not (main.steps or main.epochs or main.fit))  # for a length that is still open
        self.usual_steps = planner.resolved().stages[MAIN_STAGE].steps if self.tunes else 0
        smaller = range((costs.size - 1) // planner.unit * planner.unit, SMALLEST_SIZE - 1, -planner.unit)
        self.sizes = [costs.size, *(() if planner.config.model.image_size else smaller)]

    def spend(self) -> Costs:
        """Returns the costs at the size that it chose."""
        if self.planner.seconds(self.costs, {}) <= self.seconds:
            return self.costs
        self._limit_fits()
        costs = self._measured(self._size_to_tune_at() if self.tunes else self._largest(self.sizes, {}))
        self.plan.settings["model.image_size"] = costs.size
        if self.tunes:
            options = range(min(self.usual_steps, FEWEST_STEPS), self.usual_steps + 1, 10)
            fitting = bisect_right(
                options, self.seconds, key=lambda n: self.planner.seconds(costs, self._lasting(n, costs))
            )
            self.plan.settings |= self._lasting(options[max(0, fitting - 1)], costs)
        return costs

    def _taken(self, size: int, settings: dict[str, Any]) -> float:
        return self.planner.seconds(self.costs.at(size), settings)

    def _largest(self, sizes: list[int], settings: dict[str, Any]) -> int:
        return next((size for size in sizes if self._taken(size, settings) <= self.seconds), sizes[-1])

    def _lasting(self, steps: int, costs: Costs) -> dict[str, Any]:
        """The settings of a main stage of this length. Validation may take a tenth of it."""
        if not self.main or self.main.validate_every:
            return {f"{MAIN}steps": steps}
        resolved, distributed = self.planner.resolved({"model.image_size": costs.size}), self.planner.distributed
        step = step_seconds(resolved, resolved.stages[MAIN_STAGE], self.subset, costs, distributed)
        every = math.ceil(10 * len(self.subset.val) * costs.forward / distributed.count / step)
        validations = max(1, min(3, steps // every))
        return {f"{MAIN}steps": steps, f"{MAIN}validate_every": math.ceil((steps - 1) / validations)}

    def _limit_fits(self) -> None:
        """A head gains little from more images of its commonest pairs, and the rest of the run much from the time."""
        fits = [name for name, stage in self.planner.config.running().items() if stage.fit and not stage.fit_images]
        shortest = self._lasting(FEWEST_STEPS, self.costs) if self.tunes else {}

        def capped(most: int) -> dict[str, int]:
            return {f"stages.{name}.fit_images": most for name in fits if most < len(self.subset.train)}

        def least(most: int) -> float:
            return self._taken(self.sizes[-1], shortest | capped(most))

        fewest = max(512, 8 * int(np.count_nonzero(self.subset.counts)))
        images = max(4096, 32 * self.subset.counts.shape[1], fewest)
        while images // 2 >= fewest and least(images) > max(self.seconds, least(fewest) + self.seconds / 10):
            images //= 2
        if capped(images):
            self.plan.settings |= capped(images)
            self.plan.reasons.append(f"For time, classifiers are fitted to {images:,} of the training images.")

    def _size_to_tune_at(self) -> int:
        """Or, where a frozen backbone on larger images is the better use of the time, the size for that."""
        main, planner = self.main, self.planner
        assert main
        side = planner.pilot.image_side()
        detailed = [size for size in self.sizes if size <= 1.5 * side] or self.sizes[-1:]
        enough = min(self.usual_steps, ENOUGH_IMAGES // batch_images(planner.resolved(), self.subset) + 1)
        size = self._largest(detailed, self._lasting(enough, self.costs))
        alone = "+" not in planner.config.name and not main.penalties  # or another method's parts would go unused
        if not (main.only_if_better and alone) or "skip" in main.model_fields_set:
            return size
        frozen = self._largest(self.sizes, {f"{MAIN}skip": True})
        if self._taken(size, self._lasting(FEWEST_STEPS, self.costs)) > self.seconds:
            why = "there is no time for it"
        elif frozen in detailed and frozen >= 1.5 * size and planner.needs_no_tuning():
            why = "the pretrained features already tell the classes apart"
        else:
            return size
        self.tunes, self.plan.settings[f"{MAIN}skip"] = False, True
        self.plan.reasons.append(f"No fine-tuning: {why}, so the time goes into larger images.")
        return frozen

    def _measured(self, size: int) -> Costs:
        """At `size` or, as some architectures take only some, the next larger one that works."""
        for larger in reversed(self.sizes[1 : self.sizes.index(size) + 1]):
            try:
                return self.planner.measure({"model.image_size": larger})
            except UserError:
                continue
        return self.costs
