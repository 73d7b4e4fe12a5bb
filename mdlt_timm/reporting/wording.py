"""Phrases that pages, tables and the terminal share."""

from typing import Any

SCORE_NAMES = {"mean": "mean accuracy", "balanced": "balanced accuracy", "macro_f1": "macro F1"}
NO_GROUPS = "No bursts or other groups were recorded, so each test image counts as independent."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def overlap_note(overlap: dict[str, Any] | None) -> str:
    """Empty where none was found, or looked for."""
    if not overlap or not overlap["copies"] + overlap["group_mates"]:
        return ""
    copies, mates = overlap["copies"], overlap["group_mates"]
    found = f"{copies:,} {'copy' if copies == 1 else 'copies'} and {counted(mates, 'group-mate')} of training images"
    if overlap["left_out"]:
        return f"Left out of the scores, as a leak: {found}."
    return f"Scored with the rest, although they are a leak: {found}."
