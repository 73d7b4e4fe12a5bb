"""Imbalance on purpose. Each function takes the training images' domains and labels, and returns which to keep."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from mdlt_timm.errors import UserError
from mdlt_timm.runtime import rng

Direction = Literal["forward", "backward", "balanced"]


def pairs(domain: np.ndarray, label: np.ndarray) -> Iterator[tuple[int, int, np.ndarray]]:
    """Yield (domain, label, ascending positions) for each pair that has images."""
    order = np.lexsort((label, domain))
    edges = np.flatnonzero((np.diff(domain[order]) != 0) | (np.diff(label[order]) != 0)) + 1
    for members in np.split(order, edges) if len(order) else ():
        yield int(domain[members[0]]), int(label[members[0]]), members


def thin(domain: np.ndarray, label: np.ndarray, *, ratio: float, classes: int, seed: int) -> np.ndarray:
    """SMDG's label shift: each domain draws `classes` of its classes, and loses `ratio` of their images.

    The classes drawn depend on neither `ratio` nor the other domains. A pair keeps at least one image, and the kept
    ones are evenly spaced in its list, so that they still lie evenly round a ring of shards.
    """
    drawn = {}
    for number in np.unique(domain).tolist():
        present = np.unique(label[domain == number])
        if classes > len(present):
            raise UserError(f"cannot thin {classes} classes of a domain that has {len(present)}. Thin fewer.")
        drawn[number] = np.random.default_rng(rng.key(seed, "thin", number)).permutation(present)[:classes]
    keep = np.ones(len(domain), dtype=bool)
    for number, kind, members in pairs(domain, label):
        if kind in drawn[number]:
            kept = max(1, round(len(members) * (1 - ratio)))
            keep[members] = False
            keep[members[((np.arange(kept) + 0.5) * len(members) / kept).astype(int)]] = True
    return keep


def tail(
    domain: np.ndarray,
    label: np.ndarray,
    *,
    shape: Literal["exp", "step"],
    ratio: float,
    head: int | None,
    directions: Sequence[Direction],
    classes: int,
    seed: int,
) -> np.ndarray:
    """Give each domain a long tail whose first class has `ratio` times the images of its last.

    Class c of C keeps ⌊head · ratio^(−c/(C−1))⌋ images (`exp`), or head in the first half and ⌊head/ratio⌋ in the
    second (`step`); at least one, and at most what it has. `head` defaults to the domain's largest pair.
    """
    position = np.arange(classes)
    depth = position / max(1, classes - 1) if shape == "exp" else (position >= classes / 2).astype(float)
    depths = {"forward": depth, "backward": depth[::-1], "balanced": np.zeros(classes)}
    heads = {number: head or np.bincount(label[domain == number]).max() for number in np.unique(domain).tolist()}
    keep = np.zeros(len(domain), dtype=bool)
    for number, kind, members in pairs(domain, label):
        # Without the 1e-9, a product that is a whole number could fall just short of it.
        kept = max(1, int(heads[number] * ratio ** -depths[directions[number]][kind] + 1e-9))
        keep[np.random.default_rng(rng.key(seed, "tail", number, kind)).permutation(members)[:kept]] = True
    return keep
