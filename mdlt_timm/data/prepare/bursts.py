"""Photos of one event, told from a photo shoot or a time lapse by their pace and by what they show."""

from collections.abc import Iterator

import numpy as np

from mdlt_timm.data.signatures import centred

FEW = 5  # so many photos between two pauses belong together, whatever they show
ONE_TRIGGER = 12  # photos; camera traps take up to 10
RAPID_SECONDS, VISIT_SECONDS, FASTEST_PER_SECOND = 5, 600, 30
SAME_SCENE = 0.5  # the correlation of two thumbnails


def bursts(
    domain: np.ndarray, taken: np.ndarray, signature: np.ndarray, among: np.ndarray, seconds: float
) -> Iterator[np.ndarray]:
    """Sets of one domain's photos, each within `seconds` of the one before. NaN is no time.

    A run that is not one event is cut at its longer gaps, until events remain or single photos.
    """
    order = among[~np.isnan(taken[among])]
    order = order[np.lexsort((taken[order], domain[order]))]
    runs = np.split(order, np.flatnonzero((np.diff(domain[order]) != 0) | (np.diff(taken[order]) > seconds)) + 1)
    yield from (run for run in runs if 1 < len(run) <= FEW)
    runs = [run for run in runs if len(run) > FEW]
    while runs:
        gaps = np.diff(taken[run := runs.pop()])
        if _one_event(gaps, signature[run]):
            yield run
        else:
            runs += [part for part in np.split(run, np.flatnonzero(gaps >= gaps.max() / 2) + 1) if len(part) > 1]


def _one_event(gaps: np.ndarray, signature: np.ndarray) -> bool:
    """One trigger, or one scene: in rapid fire, or for a few minutes."""
    if len(signature) <= ONE_TRIGGER and gaps.max() <= RAPID_SECONDS:
        return True
    stopped_clock = len(gaps) > FASTEST_PER_SECOND * (gaps.sum() + 1)
    if stopped_clock or (gaps.sum() > VISIT_SECONDS and np.median(gaps) > RAPID_SECONDS):
        return False
    grey, _, contrast = centred(signature)
    grey /= contrast.clip(0.1)[:, None]
    return bool(np.median((grey[1:] * grey[:-1]).mean(1)) >= SAME_SCENE)
