"""What all settings share."""

from dataclasses import dataclass
from typing import Any, ClassVar, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_no_number(cls, value: Any, info: ValidationInfo) -> Any:
        """pydantic would read `dropout: false` as 0, but also `lr: true` as 1."""
        kind = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and {kind, *get_args(kind)} & {int, float} and bool not in get_args(kind):
            raise ValueError("Input should be a number")
        return value


def tunable(default: Any, search: dict[str, Any], **limits: Any) -> Any:
    """A setting that sweeps may draw. `search` is {"log10": [a, b]}, {"uniform": [a, b]} or {"choice": [...]}."""
    return Field(default, json_schema_extra={"search": search}, **limits)


@dataclass(frozen=True)
class Length:
    """What a schedule that no recipe pins follows."""

    steps: int
    steps_per_pass: float  # over the training images


class PartSettings(Settings):
    """The settings of whatever fills a slot, and the traits that decide what it can be combined with."""

    name: str

    code: ClassVar[str] = ""  # module:Class under mdlt_timm.methods
    cross_domain: ClassVar[bool] = False  # compares domains, so needs two
    whole_batch: ClassVar[bool] = False  # reads all of a batch's true labels and domains at once
    smallest_batch: ClassVar[int] = 1  # per domain

    def follow(self, length: Length) -> None:
        """Fill in the settings that were left to follow the stage's length."""


class PenaltySettings(PartSettings):
    weight: float = Field(1.0, ge=0)

    whole_batch = True

    def first_step(self) -> int:
        """The step from which the penalty counts in full."""
        return 0
