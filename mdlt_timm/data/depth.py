"""Deep images, of 10 to 32 bits or of floats, brought to 8 bits. Their format says little about what is white."""

import io
import re
import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, TiffImagePlugin

Range = Sequence[float]  # the values that become black and white

USUAL_WHITES = (1, 255, 1023, 4095, 16383, 65535)
NO_DATA = 1e30  # float rasters mark gaps with the largest number there is
GAP_MARKS = (-9999, -32768)  # or with one of these
HOT_PIXELS = 0.001  # at most this share; more are bright spots that belong to the picture
MOST_SAMPLED = 512  # pixels on a side
DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([LBN])")

# Pillow can unpack 64-bit floats, which NumPy makes by default, but lists no such TIFF.
TiffImagePlugin.OPEN_INFO.setdefault((b"II", 1, (3,), 1, (64,), ()), ("F", "F;64F"))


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


def colour_values(image: Image.Image, data: bytes) -> np.ndarray | None:
    """The values in a file of 16-bit colour, or of grey with alpha, of which Pillow keeps only the upper 8 bits.

    `image` is not loaded yet. The file is decoded once more, as if its bytes came in the other order.
    """
    if not (tiles := getattr(image, "tile", None)):
        return None
    arguments = [tile.args if isinstance(tile.args, tuple) and tile.args else (tile.args,) for tile in tiles]
    layout, *rest = arguments[0]
    if tiles[0].codec_name == "ppm" and (layout, *rest) == ("RGB", 65535):
        values = np.frombuffer(data, ">u2", 3 * image.width * image.height, tiles[0].offset)
        return values.reshape(image.height, image.width, 3)
    if layout == "LA;16B":
        other, channels = "RGBA", [1, 1, 1]
    elif deep := DEEP_COLOUR.fullmatch(str(layout)):
        little_endian = deep[2] == "L" or (deep[2] == "N" and sys.byteorder == "little")
        other, channels = deep[1] + ("B" if little_endian else "L"), [0, 1, 2]
    else:
        return None
    low = Image.open(io.BytesIO(data), formats=[image.format or ""])
    low.tile = [
        tile._replace(args=(other, *each[1:]) if rest else other) for tile, each in zip(tiles, arguments, strict=True)
    ]
    return np.asarray(image)[..., :3].astype(np.uint16) << 8 | np.asarray(low)[..., channels]


def to_eight_bits(
    image: Image.Image, colour: np.ndarray | None, value_range: Range | None
) -> tuple[Image.Image, Values]:
    """`colour` is from `colour_values`. Without a `value_range`, the image's own values give one."""
    values = np.asarray(image if colour is None else colour)
    if isinstance(image, TiffImagePlugin.TiffImageFile) and image.mode == "I":
        unsigned = image.tag_v2.get(TiffImagePlugin.SAMPLEFORMAT, (1,)) == (1,)
        values = values.view(np.uint32) if unsigned else values  # Pillow has signed 32-bit integers only
    values = values.astype(np.float32)
    step = -(-max(image.size) // MOST_SAMPLED)
    sample = values[::step, ::step]
    sample = sample[(np.abs(sample) < NO_DATA) & ~np.isin(sample, GAP_MARKS)]
    own = extent(sample, HOT_PIXELS) if len(sample) else (0.0, 0.0)
    black, white = value_range or rounded(*own)
    values = np.nan_to_num(values, copy=False, nan=black).clip(black, white)
    result = Image.fromarray(((values - black) * (255 / (white - black))).round().astype(np.uint8))
    if image.mode == "RGBA":
        result.putalpha(image.getchannel("A"))
    return result, Values(*own, image.mode == "F")
