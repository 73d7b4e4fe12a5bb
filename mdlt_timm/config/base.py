"""What all settings share."""

from dataclasses import dataclass
from typing import Any, ClassVar, get_args

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, ValidationInfo, field_validator


class Schema(BaseModel):
    """Of a YAML file that people write."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_no_number(cls, value: Any, info: ValidationInfo) -> Any:
        """pydantic would read `dropout: false` as 0, but also `lr: true` as 1."""
        kind = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and {kind, *get_args(kind)} & {int, float} and bool not in get_args(kind):
            raise ValueError("Input should be a number")
        return value


class Settings(Schema, frozen=True):
    """A section of a run's configuration."""


def tunable(default: Any, search: dict[str, Any], **limits: Any) -> Any:
    """A setting that sweeps may draw. `search` is {"log10": [a, b]}, {"uniform": [a, b]} or {"choice": [...]}."""
    return Field(default, json_schema_extra={"search": search}, **limits)


@dataclass(frozen=True)
class Length:
    """What a schedule that no recipe pins follows."""

    steps: int
    steps_per_epoch: float

    @property
    def warm_up(self) -> int:
        return min(500, self.steps // 5)


class PartSettings(Settings):
    """The settings of whatever fills a slot, and the traits that decide what it can be combined with."""

    name: str
    _code: Any = PrivateAttr(None)  # the part's class

    cross_domain: ClassVar[bool] = False  # compares domains, so needs two
    whole_batch: ClassVar[bool] = False  # reads all of a batch's true labels and domains at once
    smallest_batch: ClassVar[int] = 1  # per domain
    reads_counts: ClassVar[bool] = False  # looks up the pair of an image's class
    undoes_imbalance: ClassVar[bool] = False  # by itself, whatever the sampler does
    shapes_features: ClassVar[bool] = False  # acts on z alone, so something that makes z must train
    needs_backbone: ClassVar[bool] = False  # cannot work on cached features
    rewrites_features: ClassVar[bool] = False  # changes what the classifier reads in training
    blends_labels: ClassVar[bool] = False  # gives an image two labels and domains
    domain_by_domain: ClassVar[bool] = False  # shows the model one domain at a time
    needs_optimizer: ClassVar[tuple[str, ...]] = ()  # one of these, if any
    backbone_passes: ClassVar[float] = 1  # of an update rule, forward and backward in a step: for estimates of time
    products: ClassVar[int] = 50  # of a fit, of all its features with a classifier's weights: likewise

    def follow(self, length: Length) -> dict[str, Any]:
        """The values of those settings that follow the stage's length where they are None."""
        return {}

    def is_off(self) -> bool:
        """Whether the part can have no effect, and so is neither computed nor checked."""
        return False


class PenaltySettings(PartSettings):
    weight: float = Field(1.0, ge=0)

    whole_batch = True

    def first_step(self) -> int:
        """The step from which the penalty counts in full."""
        return 0

    def is_off(self) -> bool:
        return self.weight == 0
