"""How text and figures alike label and order users' domains and classes."""

import numpy as np

LONGEST_LABEL = 24
MOST_UNSORTED_CLASSES = 20


def label(name: str) -> str:
    """A user's name, short enough for a column and without control characters. Names often differ only at the end."""
    name = "".join(character if character.isprintable() else "?" for character in name)
    half = LONGEST_LABEL // 2
    return name if len(name) <= LONGEST_LABEL else f"{name[: half - 1]}…{name[-half:]}"


def class_order(counts: np.ndarray) -> tuple[np.ndarray, str]:
    """One order for all domains, so that their tails can be compared, and its caption."""
    if counts.shape[1] <= MOST_UNSORTED_CLASSES:
        return np.arange(counts.shape[1]), "classes in label order"
    return np.argsort(-counts.sum(0), kind="stable"), "classes from the commonest overall to the rarest"
