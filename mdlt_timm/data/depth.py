"""Deep images, of 10 to 32 bits or of floats, brought to 8 bits. Their format says little about what is white."""

import io
import re
import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

Range = Sequence[float]  # the values that become black and white

USUAL_WHITES = (1, 255, 1023, 4095, 16383, 65535)
NO_DATA = 1e30  # float rasters mark gaps with the largest number there is
HOT_PIXELS = 0.001  # at most this share; more are bright spots that belong to the picture
MOST_SAMPLED = 512  # pixels on a side
DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([LBN])")


class Values(NamedTuple):
    low: float
    high: float
    floats: bool


def extent(values: np.ndarray, rare: float) -> tuple[float, float]:
    """The lowest and highest value, but for those among the `rare` share at each end that lie far from the rest."""
    values = np.sort(values)
    cut = int(rare * len(values))
    low, high = float(values[cut]), float(values[-1 - cut])
    if high > low:
        values = values[(values >= 2 * low - high) & (values <= 2 * high - low)]
    return float(values[0]), float(values[-1])


def rounded(low: float, high: float) -> tuple[float, float]:
    """A sensor's whole range, if the values fill half of it."""
    for white in USUAL_WHITES:
        if low >= 0 and high <= white and (high - low >= white / 2 or high == low):
            return 0, white
    return low, high if high > low else low + 1


def low_bytes(image: Image.Image, data: bytes) -> Image.Image | None:
    """The lower 8 bits of an image of 16-bit colour, not yet loaded. Pillow keeps only the upper ones."""

    def swapped(layout: re.Match[str]) -> str:
        little_endian = layout[2] == "L" or (layout[2] == "N" and sys.byteorder == "little")
        return layout[1] + ("B" if little_endian else "L")

    tiles = []
    for tile in getattr(image, "tile", ()):
        layout, *rest = tile.args if isinstance(tile.args, tuple) and tile.args else (tile.args,)
        if not (match := DEEP_COLOUR.fullmatch(str(layout))):
            return None
        tiles.append(tile._replace(args=(swapped(match), *rest) if rest else swapped(match)))
    if not tiles:
        return None
    again = Image.open(io.BytesIO(data), formats=[image.format or ""])
    again.tile = tiles
    return again


def to_eight_bits(image: Image.Image, low: Image.Image | None, value_range: Range | None) -> tuple[Image.Image, Values]:
    """`low` is from `low_bytes`. Without a `value_range`, the image's own values give one."""
    values = np.array(image, dtype=np.float32)
    if low:
        values = values[..., :3] * 256 + np.asarray(low)[..., :3]
    step = -(-max(image.size) // MOST_SAMPLED)
    sample = values[::step, ::step]
    sample = sample[np.abs(sample) < NO_DATA]
    own = extent(sample, HOT_PIXELS) if len(sample) else (0.0, 0.0)
    black, white = value_range or rounded(*own)
    values = np.nan_to_num(values, copy=False, nan=black).clip(black, white)
    result = Image.fromarray(((values - black) * (255 / (white - black))).round().astype(np.uint8))
    if image.mode == "RGBA":
        result.putalpha(image.getchannel("A"))
    return result, Values(*own, image.mode == "F")
