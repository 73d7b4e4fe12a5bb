"""What a cell's text stands for: a tick, no value, a number, or several labels."""

import re

from mdlt_timm.data.sources.table import NUMBER, SEVERAL

TRUE = re.compile(r"1([.,]0+)?(e\+0+)?|true|yes", re.IGNORECASE)
FALSE = re.compile(r"0([.,]0+)?(e[+-]\d+)?|false|no", re.IGNORECASE)
# What spreadsheets and databases write for no value. `NA` and `None` may be names, except among numbers or as groups.
NO_VALUE = re.compile(r"#(N/A|NV|(VALUE|REF|DIV/0|NUM|NULL|SPILL)!|NAME\?)|N/A|n/a|NaN|NULL|<NA>|\\N|No CV Result")
NO_NUMBER = {"na", "nan", "none", "null", "-", "?"}
THOUSANDS = re.compile(r"(?<=\d)[\xa0\u202f](?=\d{3}\b)")
ITEM = r"""'([^']*)'|"([^"]*)"|(-?\d+)"""
LIST = re.compile(rf"\[(\s*(?:{ITEM})\s*(,|(?=\]))|\s)*\]")  # as pandas and JSON write one
URL = re.compile(r"[a-z][a-z\d]+://", re.IGNORECASE)


def is_tick(cell: str) -> bool:
    return bool(TRUE.fullmatch(cell) or FALSE.fullmatch(cell))


def tidied(cells: list[str], role: str, *, plural: bool = False) -> list[str]:
    """Without the marks of a missing value, and without the `.0` that a spreadsheet gives whole numbers.

    `plural` says that the column has a name like `labels`.
    """
    tidy = {cell: "" if NO_VALUE.fullmatch(cell) else THOUSANDS.sub("", cell) for cell in set(cells)}
    names = {cell for cell in tidy.values() if cell and cell.lower() not in NO_NUMBER}
    numbers = bool(names) and all(map(NUMBER.fullmatch, names))
    if numbers or role in ("group", "split"):
        tidy = {
            cell: (name.partition(".")[0] if numbers else name) if name in names else "" for cell, name in tidy.items()
        }
    if role == "label":
        for cell in filter(LIST.fullmatch, names):
            tidy[cell] = SEVERAL.join(map("".join, re.findall(ITEM, cell)))
        # NIH's `Effusion|Mass`. A mark separates labels if some cell's parts are all labels in their own right.
        for mark in "|;,":
            parts = {cell: [part.strip() for part in name.split(mark)] for cell, name in tidy.items() if mark in name}
            if any(names.issuperset(each) for each in parts.values()):
                tidy |= {cell: SEVERAL.join(each) for cell, each in parts.items()}
        # Spaces are in names too, so `scab rust` and `0 16` take more evidence.
        parts = {cell: name.split() for cell, name in tidy.items() if " " in name and SEVERAL not in name}
        lists = [each for each in parts.values() if names.issuperset(each) and (plural or "".join(each).isdigit())]
        if 2 * len(lists) > len(parts):
            tidy |= {cell: SEVERAL.join(each) for cell, each in parts.items()}
    return [tidy[cell] for cell in cells]
