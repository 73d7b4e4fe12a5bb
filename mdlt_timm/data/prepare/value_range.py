"""One range of values for all of a data set's deep images, so that brighter in the source is brighter in the shards."""

from typing import Literal

import numpy as np

from mdlt_timm.data import depth
from mdlt_timm.data.prepare.catalog import Catalog
from mdlt_timm.errors import listing
from mdlt_timm.runtime.progress import say

LEAST_VISIBLE = 20 / 255
ODD_SHARES = (0.005, 0.05, 0.1)  # of the images' ends, which may be passed over so that more images stay visible


def choose_range(
    catalog: Catalog, facts: np.ndarray, wanted: tuple[float, float] | Literal["each"] | None
) -> tuple[float, float] | None:
    """None if there is no deep image, or if each is to have its own range. Says what it chose."""
    deep = np.flatnonzero(~np.isnan(facts["low"]))
    if not len(deep):
        return None
    lead = f"{len(deep):,} images have more than 8 bits (16-bit or float)."
    if wanted == "each":
        say(f"{lead} Each is scaled by its own values.")
        return None
    low, high = facts["low"][deep], facts["high"][deep]
    varied = high > low
    ends = np.concatenate([low[varied], high[varied]] if varied.any() else [low])

    def lost(black_and_white: tuple[float, float]) -> np.ndarray:
        """The images that fill little of this range, or that lie mostly outside it."""
        black, white = black_and_white
        inside = high.clip(black, white) - low.clip(black, white)
        return deep[varied & (inside < LEAST_VISIBLE * np.maximum(white - black, high - low))]

    ranges = (depth.rounded(*depth.extent(ends, rare)) for rare in ODD_SHARES)
    black, white = wanted or min(ranges, key=lambda each: len(lost(each)))
    faint = lost((black, white))
    if len(faint) and not wanted and 0 < facts["floats"][deep].sum() < len(deep):
        say(f"{lead} Integers and floats of unlike sizes share no scale, so each is scaled by its own values.")
        return None
    say(f"{lead} In all of them {black:g} becomes black and {white:g} white (--value-range).")
    if len(faint):
        say(
            f"Warning: that leaves {len(faint):,} images nearly flat: {listing((catalog.paths[n] for n in faint), 3)}. "
            "If they come from another sensor, prepare again with `--value-range each`."
        )
    return black, white
