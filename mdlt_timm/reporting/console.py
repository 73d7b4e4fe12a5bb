"""Results as a table for the terminal."""

from typing import Any

from mdlt_timm.evaluation.metrics import COLUMNS, images_behind
from mdlt_timm.reporting.text_tables import console_table, number


def accuracy_table(scores: dict[str, dict[str, Any]]) -> str:
    """A column for each named set of metrics, a row for each group and domain, and the images behind each row."""
    last = list(scores.values())[-1]
    behind = images_behind(last)
    rows = [["accuracy, %", *scores, "images"]]
    rows += [[key, *(number(each[key]) for each in scores.values()), str(behind[key])] for key in COLUMNS]
    for name, count in last["images"]["domains"].items():
        shown = name if name.isprintable() else ascii(name)
        rows.append([f"  {shown}", *(number(each["domains"][name]) for each in scores.values()), str(count)])
    return console_table(rows)
