"""The one place where what recipes leave open is filled in. Lengths and intervals follow the size of the data."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from mdlt_timm.config.base import Length, PartSettings
from mdlt_timm.config.compatibility import check_combinations, check_domains
from mdlt_timm.config.schema import MAIN_STAGE, Config, Model, Precision, Stage

EPOCHS, FEWEST_STEPS, MOST_STEPS = 20, 300, 15_000


class ResolvedStage(Stage):
    steps: int
    validate_every: int


class ResolvedModel(Model):
    image_size: int


class Resolved(Config):
    """What config.yaml holds, and all code after this module reads."""

    precision: Precision
    model: ResolvedModel
    stages: Mapping[str, ResolvedStage]

    def running(self) -> dict[str, ResolvedStage]:
        return super().running()


def resolve(config: Config, domain_sizes: Sequence[int], val_images: int, image_size: int) -> Resolved:
    """`domain_sizes` counts the training images of each domain that has any."""
    domains = min(len(domain_sizes), config.domains_per_batch)
    check_domains(config, domains)
    batch = domains * config.batch_size
    steps_per_epoch = sum(domain_sizes) / batch

    def given_steps(stage: Stage | None) -> int:
        smallest_domain = max(1, min(domain_sizes) // config.batch_size)
        return (stage.steps or math.ceil((stage.epochs or 0) * smallest_domain)) if stage else 0

    # One more than a round number, because steps count from 0 and the last is then a validation step.
    usual = min(MOST_STEPS, max(FEWEST_STEPS, _hundreds(EPOCHS * steps_per_epoch))) + 1
    stages = {}
    for name, stage in config.stages.items():
        steps = 1 if stage.fit else given_steps(stage) or given_steps(config.stages.get(MAIN_STAGE)) or usual
        # Validate no more images than were trained on since the last time, but at least three times.
        every = stage.validate_every or max(1, min(_hundreds(val_images / batch), (steps - 1) // 3))
        length = Length(steps, steps_per_epoch)
        values = {key: _followed(value, length) if isinstance(value, PartSettings) else value for key, value in stage}
        values["penalties"] = {key: _followed(penalty, length) for key, penalty in stage.penalties.items()}
        stages[name] = ResolvedStage(**values | {"steps": steps, "validate_every": every})
    model = ResolvedModel(**dict(config.model) | {"image_size": image_size})
    resolved = Resolved(**dict(config) | {"model": model, "stages": stages})
    check_combinations(resolved)
    return resolved


def updated(section: Any, settings: Mapping[str, Any]) -> Any:
    """A copy of a configuration, or of a section of one, with these dotted keys set."""
    for path, value in settings.items():
        key, _, rest = path.partition(".")
        value = updated(dict(section)[key], {rest: value}) if rest else value
        section = {**section, key: value} if isinstance(section, dict) else section.model_copy(update={key: value})
    return section


def _followed(part: PartSettings, length: Length) -> PartSettings:
    return part.model_copy(update={key: x for key, x in part.follow(length).items() if getattr(part, key) is None})


def _hundreds(steps: float) -> int:
    return 100 * max(1, math.ceil(steps / 100))
