"""The settings of `prepare`. Each is a keyword in Python and a flag on the command line."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from mdlt_timm.errors import UserError, unknown

BAD_RANGE = "--value-range takes two numbers, the lower first, or the word `each`."


class PrepareSettings(BaseModel):
    """Everything that decides the shards' content besides the source. The manifest records it."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    name: str | None = Field(default=None, pattern=r"\S")
    size: int = Field(default=256, ge=0)
    shard_size: int = Field(default=1000, ge=1)
    seed: int = 0
    skip_unreadable: bool = False
    value_range: tuple[float, float] | Literal["each"] | None = None

    val_per_pair: int | None = Field(default=None, ge=0)
    test_per_pair: int | None = Field(default=None, ge=0)
    burst_seconds: float = Field(default=60, ge=0)
    resplit: bool = False
    unseen_domains: bool = False
    keep_split: str | Path | None = Field(default=None, exclude=True)  # a manifest holds no local path

    tail: Literal["exp", "step"] | None = None
    tail_ratio: float = Field(default=100, ge=1)
    head: int | None = Field(default=None, ge=1)
    backward: list[str] = []
    balanced: list[str] = []
    zero_shot: list[str] = []
    thin_ratio: float = Field(default=0, ge=0, lt=1)
    thin_classes: int = Field(default=2, ge=1)

    @field_validator("value_range", mode="before")
    @classmethod
    def _one_word(cls, value: Any) -> Any:
        return "each" if value == ["each"] else value

    @classmethod
    def checked(cls, values: dict[str, Any]) -> Self:
        for name in values.keys() - cls.model_fields.keys():
            raise unknown("setting", name, cls.model_fields)
        try:
            settings = cls(**values)
        except ValidationError as error:
            problem = error.errors()[0]
            if problem["loc"][0] == "value_range":
                raise UserError(BAD_RANGE) from None
            raise UserError(f"{flag(str(problem['loc'][0]))} {problem['input']}: {problem['msg'].lower()}.") from None
        if isinstance(settings.value_range, tuple) and settings.value_range[0] >= settings.value_range[1]:
            raise UserError(BAD_RANGE)
        needs = {**dict.fromkeys(("tail_ratio", "head", "backward", "balanced"), "tail"), "thin_classes": "thin_ratio"}
        for name, needed in needs.items():
            if values.get(name) and needed not in values:
                raise UserError(f"{flag(name)} does nothing without {flag(needed)}. Add that, or leave it out.")
        return settings


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
