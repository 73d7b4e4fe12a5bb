"""Lengths and intervals that no recipe pins follow the size of the data."""

import math
from collections.abc import Sequence

from mdlt_timm.config.base import Length
from mdlt_timm.config.compatibility import check_domains, never_starts
from mdlt_timm.config.recipes import MAIN_STAGE
from mdlt_timm.config.schema import Config
from mdlt_timm.errors import UserError

PASSES, FEWEST_STEPS, MOST_STEPS = 20, 300, 15_000


def follow_data(config: Config, domain_sizes: Sequence[int], val_images: int) -> None:
    """Fill in `config`, given the training images of each domain that has any."""
    domains = min(len(domain_sizes), config.domains_per_batch)
    check_domains(config, domains)
    batch = domains * config.batch_size
    steps_per_pass = sum(domain_sizes) / batch
    for stage in config.stages.values():
        if stage.steps is None and stage.epochs:
            stage.steps = math.ceil(stage.epochs * max(1, min(domain_sizes) // config.batch_size))
    main = config.stages.get(MAIN_STAGE)
    # One more than a round number, because steps count from 0 and the last is then a validation step.
    usual = (main and main.steps) or min(MOST_STEPS, max(FEWEST_STEPS, _hundreds(PASSES * steps_per_pass))) + 1
    for name, stage in config.stages.items():
        stage.steps = stage.steps or usual
        if stage.validate_every is None:
            # Validate no more images than were trained on since the last time, but at least three times.
            stage.validate_every = max(1, min(_hundreds(val_images / batch), (stage.steps - 1) // 3))
        for _, part in stage.parts():
            part.follow(Length(stage.steps, steps_per_pass))
        if reason := never_starts(stage):
            raise UserError(f"stage {name}: {reason}")


def _hundreds(steps: float) -> int:
    return 100 * max(1, math.ceil(steps / 100))
