"""What the user says about how to read a source."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from mdlt_timm.data.sources.split_names import SplitNames


@dataclass(frozen=True)
class Reading:
    columns: Mapping[str, str] = field(default_factory=dict)  # by role; "" says that the role has none
    splits: SplitNames = field(default_factory=SplitNames)
    layout: str | None = None
    subset: str | None = None
    boxes: Path | None = None
    box_confidence: float | None = None
    skip_unreadable: bool = False
