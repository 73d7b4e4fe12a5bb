"""Results as a table for the terminal."""

from typing import Any

from mdlt_timm.evaluation.metrics import COLUMNS


def accuracy_table(scores: dict[str, dict[str, Any]]) -> str:
    """A column for each named set of metrics, a row for each group and domain, and the images behind each row."""
    last = list(scores.values())[-1]
    images = last["images"]
    worst = min(last["domains"], key=last["domains"].get)
    behind = {"mean": images["all"], "worst": images["domains"][worst], **images}
    rows = [["accuracy, %", *scores, "images"]]
    rows += [[key, *(_percent(each[key]) for each in scores.values()), str(behind[key])] for key in COLUMNS]
    for name, count in images["domains"].items():
        shown = name if name.isprintable() else ascii(name)
        rows.append([f"  {shown}", *(_percent(each["domains"][name]) for each in scores.values()), str(count)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows)


def _percent(value: float | None) -> str:
    return "–" if value is None else f"{value:.1f}"
