"""Columns of text, whatever kind of file they came from."""

import re
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import pyarrow as pa

NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.0+)?")  # a whole one, perhaps as a spreadsheet writes it. `007` is a name
SEVERAL = "\x1f"  # between the values of a cell that holds a list
METADATA = ("meta", "metadata", "attributes", "properties")


class Box(NamedTuple):
    """A rectangle in the upright picture, from 0 to 1 unless `pixels`."""

    x: float
    y: float
    width: float
    height: float
    name: str = ""
    confidence: float | None = None  # a detector's; None if a person drew the box
    pixels: bool = False


@dataclass
class Table:
    name: str  # of its file
    header: list[str]  # empty if it has none
    cells: list[list[str]]  # by column
    lines: Sequence[int] = ()  # of the rows in the file, if it has lines
    sheet: str = ""
    is_list: bool = False  # whether it is lines of `path label`, with spaces between
    roles: dict[str, str] = field(default_factory=dict)  # the columns that the format itself gives a role
    classes: list[str] = field(default_factory=list)  # in the format's own order
    boxes: dict[int, Box] = field(default_factory=dict)  # by row
    passed_over: dict[str, list[str]] = field(default_factory=dict)  # the paths that are no rows, by what they are

    @classmethod
    def of_records(cls, name: str, records: Sequence[Mapping[str, Any]], sheet: str = "") -> Self:
        records = list(map(_flat, records))
        header = list(dict.fromkeys(key for record in records for key in record))
        return cls(name, header, [[text(record.get(key)) for record in records] for key in header], sheet=sheet)

    def __len__(self) -> int:
        return len(self.cells[0]) if self.cells else 0

    def records(self) -> Iterable[dict[str, str]]:
        return (dict(zip(self.header, row, strict=True)) for row in zip(*self.cells, strict=True))

    def place(self, row: int) -> str:
        sheet = f", {self.sheet}" if self.sheet else ""
        return f"{self.name}{sheet}, {f'line {self.lines[row]}' if self.lines else f'row {row + 1}'}"


def _flat(record: Mapping[str, Any]) -> Mapping[str, Any]:
    """The keys of its metadata are columns too. Those of another inner object, such as a prediction, are not."""
    inner = [record[key] for key in METADATA if isinstance(record.get(key), dict)]
    return ChainMap(dict(record), *inner) if inner else record


def text(cell: object) -> str:
    """A typed cell as text. A column of whole numbers with a gap in it is often stored as floats."""
    if isinstance(cell, str):
        return cell.rstrip("\0").strip()
    if isinstance(cell, list):
        return SEVERAL.join(filter(None, map(text, cell)))
    if isinstance(cell, float) and (cell != cell or cell.is_integer()):
        return "" if cell != cell else str(int(cell))
    return "" if cell is None or isinstance(cell, dict) else str(cell)


def is_plain(kind: pa.DataType) -> bool:
    """Whether a column holds names or numbers, or lists of labels, and not pictures or embeddings."""
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return bool(pa.types.is_integer(kind.value_type) or kind.value_type in (pa.string(), pa.large_string()))
    return not (pa.types.is_nested(kind) or pa.types.is_binary(kind) or pa.types.is_large_binary(kind))
