"""A perceptual hash, and the search for near-duplicates by it.

An image's *signature* is a 16×16 grey thumbnail and the colour of its quarters. A 64-bit hash would be smaller, but it
is equal for a fixed camera's frames and for most small things on white, while saving or resizing an image changes no
cell of its thumbnail by much.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from PIL import Image

from mdlt_timm.runtime import rng

SIDE = 16
CELLS = SIDE * SIDE
SIGNATURE_BYTES = CELLS + 8

# What saving again or resizing can do, in grey levels unless said otherwise.
MOST_OVERALL = 0.2  # as a share of the contrast
MOST_IN_A_CELL, MOST_BRIGHTNESS, MOST_COLOUR = 30, 3, 4
PEAK, PEAK_PER_MEAN = 3, 6  # a copy differs a little everywhere, a frame with another animal in one place
LEAST_CONTRAST = 2  # a flatter thumbnail says nothing about a fine texture
ACROSS_CLASSES = 2  # how much closer images of two classes must be

# The search sorts by a grid over a few random projections, several times, and compares each image with its neighbours.
GRIDS, PROJECTIONS, GRID_STEP, NEIGHBOURS = 8, 12, 2, 4
SKETCH, FARTHEST_SKETCH = 16, 0.35  # an image's first projections, and how far those of copies are apart on average
CHUNK = 1024  # images; their floats stay in the processor's cache


def thumbnail(image: Image.Image) -> bytes:
    across, down = _block(image.width), _block(image.height)
    box = 0, 0, image.width / across, image.height / down
    image = image.reduce((across, down)) if across * down > 1 else image
    image = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, box)
    return (image if image.mode == "RGB" else image.convert("RGB")).tobytes()


@lru_cache(maxsize=4096)
def _block(side: int) -> int:
    """Averaging blocks first is quicker. The last must be nearly whole, or it would overweight the border."""
    return max(block for block in range(1, max(1, side // (4 * SIDE)) + 1) if 3 * (-side % block) <= block)


def signatures(thumbnails: Sequence[bytes]) -> np.ndarray:
    """uint8 [n, SIGNATURE_BYTES]."""
    strip = Image.frombytes("RGB", (SIDE, SIDE * len(thumbnails)), b"".join(thumbnails))
    grey, colour = np.asarray(strip.convert("L")), np.asarray(strip.reduce(SIDE // 2).convert("YCbCr"))[..., 1:]
    return np.hstack([grey.reshape(-1, CELLS), colour.reshape(-1, 8)])


def faint(thumbnail: bytes) -> bool:
    """Whether this thumbnail, or that of a copy, may be too flat to match anything."""
    grey = Image.frombytes("RGB", (SIDE, SIDE), thumbnail).convert("L").tobytes()
    return bool(np.frombuffer(grey, dtype=np.uint8).std() < 2 * LEAST_CONTRAST)


def to_column(signature: np.ndarray) -> pa.Array:
    data = pa.py_buffer(np.ascontiguousarray(signature).ravel())
    return pa.Array.from_buffers(pa.binary(SIGNATURE_BYTES), len(signature), [None, data])


def from_column(column: pa.ChunkedArray) -> np.ndarray:
    array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    data = np.frombuffer(array.buffers()[1] or b"", dtype=np.uint8)[array.offset * SIGNATURE_BYTES :]
    return data[: len(array) * SIGNATURE_BYTES].reshape(-1, SIGNATURE_BYTES)


def moments(taken: np.ndarray) -> np.ndarray:
    """24 bits that tell two exposures apart without telling when they were; 0 where `taken` is NaN."""
    mixed = rng.derive(0, np.nan_to_num(taken).astype(np.int64)) % np.uint64(0xFFFFFF) + np.uint64(1)
    return np.where(np.isnan(taken), 0, mixed).astype(np.uint32)


class Looks(NamedTuple):
    """What decides whether two images are near-duplicates. One row per image."""

    signature: np.ndarray
    moment: np.ndarray
    label: np.ndarray

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(*(column[rows] for column in self))


def centred(signature: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(the thumbnails less their brightness [n, CELLS], that brightness, their contrast)."""
    grey = signature[:, :CELLS].astype(np.float32)
    brightness = np.einsum("ij->i", grey) / CELLS
    contrast = np.sqrt(np.einsum("ij,ij->i", grey, grey) / CELLS - brightness.astype(float) ** 2)
    grey -= brightness[:, None]  # all of it exact, in any order: the sums are whole numbers under 2²⁴
    return grey, brightness, contrast.astype(np.float32)


def distances(one: Looks, rows: np.ndarray, other: Looks, others: np.ndarray) -> np.ndarray:
    """Between `one[rows]` and `other[others]`, row by row. Near-duplicates are at most 1 apart."""
    result = np.empty(len(rows))
    for start in range(0, len(rows), CHUNK):
        part = slice(start, start + CHUNK)
        a, b = one.take(rows[part]), other.take(others[part])
        (grey_a, light_a, contrast_a), (grey_b, light_b, contrast_b) = centred(a.signature), centred(b.signature)
        flat = np.minimum(contrast_a, contrast_b) < LEAST_CONTRAST
        contrast_a[flat] = contrast_b[flat] = 1
        # Compression and blur alter the contrast of thin lines, so the two are brought to the same.
        gain = np.sqrt(contrast_b / contrast_a)[:, None]
        left = np.abs(grey_a * gain - grey_b / gain)
        raw = np.maximum(a.signature, b.signature) - np.minimum(a.signature, b.signature)
        shares = (
            np.sqrt(np.square(left).mean(1) / (contrast_a * contrast_b)) / MOST_OVERALL,
            left.max(1) / (PEAK + PEAK_PER_MEAN * left.mean(1)),
            raw.max(1) / MOST_IN_A_CELL,
            raw[:, CELLS:].max(1) / MOST_COLOUR,
            np.abs(light_a - light_b) / MOST_BRIGHTNESS,
        )
        apart = np.max(shares, 0) * np.where(a.label == b.label, 1, ACROSS_CLASSES)
        result[part] = np.where(flat | _two_exposures(a.moment, b.moment), np.inf, apart)
    return result


def _two_exposures(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return (one != other) & (one > 0) & (other > 0)


def near_pairs(known: Looks, new: Looks) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(rows of `known`, rows of `new`, distances) of near-duplicates. Given one set twice, each pair comes once.

    An image meets a bounded number of others, so among many copies it is paired with a few, not with all.
    """
    found = [np.empty(0, dtype=np.int64)]
    ours = _Projected(known)
    theirs = ours if new is known else _Projected(new)
    for grid in range(GRIDS) if len(ours.rows) and len(theirs.rows) else ():
        rows, others = _closest_neighbours(ours, theirs, grid)
        if new is known:
            rows, others = np.minimum(rows, others), np.maximum(rows, others)
        found.append(rows * len(new.label) + others)
    rows, others = np.divmod(np.unique(np.concatenate(found)), max(1, len(new.label)))
    apart = distances(known, rows, new, others)
    return rows[apart <= 1], others[apart <= 1], apart[apart <= 1]


class _Projected:
    """The images that are not flat, at one contrast, along random directions."""

    def __init__(self, looks: Looks) -> None:
        count = GRIDS * (PROJECTIONS + 1)
        # As many 2×2 blocks of +1 as of −1, so brightness drops out. Whole numbers keep the product exact everywhere.
        signs = np.where(rng.uniform(np.arange(count), CELLS // 4).argsort(1) % 2, 1, -1).reshape(count, 8, 8)
        directions = signs.repeat(2, 1).repeat(2, 2).reshape(count, CELLS).astype(np.float32)
        values, telling = np.empty((count, len(looks.label)), dtype=np.float32), np.empty(len(looks.label), dtype=bool)
        for start in range(0, len(looks.label), CHUNK):
            part = slice(start, start + CHUNK)
            grey, _, contrast = centred(looks.signature[part])
            values[:, part] = directions @ grey.T / (2 * SIDE * contrast.clip(LEAST_CONTRAST))
            telling[part] = contrast >= LEAST_CONTRAST
        self.rows = np.flatnonzero(telling)
        self.values, self.moment = values if telling.all() else values[:, telling], looks.moment[telling]
        self.sketch = np.ascontiguousarray(self.values[:SKETCH].T)

    def sorted_keys(self, grid: int) -> tuple[np.ndarray, np.ndarray]:
        """(keys, order). A key has an image's cell in the upper 48 bits, and one more projection in the rest."""
        *across, along = self.values[grid * (PROJECTIONS + 1) :][: PROJECTIONS + 1]
        cell = np.zeros(len(along), dtype=np.uint64)
        for number, values in enumerate(across):  # borders are staggered, or faint structure would lie on all of them
            cell = (cell + (values / GRID_STEP + 64 + (number + 0.5) / PROJECTIONS).astype(np.uint64)) * rng.GOLDEN
        cell >>= np.uint64(16)
        if grid % 4 == 0:  # a fixed camera's frames crowd one cell, but their times set them apart
            cell = np.where(self.moment > 0, self.moment, cell)
        keys = cell << np.uint64(16) | (along * 2**11 + 2**15).astype(np.uint64)
        order = np.argsort(keys, kind="stable")
        return keys[order], order


def _closest_neighbours(known: _Projected, new: _Projected, grid: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows of each, paired: for a new image, the one beside it in its cell whose sketch is closest, if it is close."""
    keys, order = known.sorted_keys(grid)
    new_keys, new_order = (keys, order) if new is known else new.sorted_keys(grid)
    place = np.arange(len(order)) if new is known else np.searchsorted(keys, new_keys)
    closest, least = np.full(len(place), -1), np.full(len(place), SKETCH * FARTHEST_SKETCH**2, dtype=np.float32)
    for step in range(1, NEIGHBOURS + 1) if new is known else range(-NEIGHBOURS, NEIGHBOURS):
        beside = place + step
        at = np.flatnonzero((keys.take(beside, mode="clip") ^ new_keys < 2**16) & (beside >= 0) & (beside < len(keys)))
        here, there = order[beside[at]], new_order[at]
        difference = known.sketch.take(here, 0) - new.sketch.take(there, 0)
        apart = np.einsum("ij,ij->i", difference, difference)
        better = (apart < least[at]) & ~_two_exposures(known.moment[here], new.moment[there])
        closest[at[better]], least[at[better]] = here[better], apart[better]
    return known.rows[closest[closest >= 0]], new.rows[new_order[closest >= 0]]
