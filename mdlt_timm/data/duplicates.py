"""Copies of an image, exact or saved again, within one data set or between two.

An image's *signature* is a 16×16 grey thumbnail and the colour of its quarters. A 64-bit hash would be smaller, but it
is equal for a fixed camera's frames and for most small things on white, while saving or resizing an image changes no
cell of its thumbnail by much.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from PIL import Image

from mdlt_timm.runtime import rng

SIDE = 16
CELLS = SIDE * SIDE
SIGNATURE_BYTES = CELLS + 8

# Copies differ by less than this share of their contrast overall, and by less than these grey levels in any one cell.
MOST_OVERALL, MOST_IN_A_CELL = 0.08, 10
LEAST_CONTRAST = 2  # a flatter thumbnail says nothing about a fine texture
ACROSS_CLASSES = 3  # how much closer images of two classes must be

# The search sorts by a grid over a few random projections, several times, and compares each image with its neighbours.
GRIDS, PROJECTIONS, GRID_STEP, NEIGHBOURS = 6, 8, 32, 2
CHUNK = 8192
SAMPLE = 32


def digest(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def thumbnail(image: Image.Image) -> bytes:
    return image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=3).convert("RGB").tobytes()


def signatures(thumbnails: Sequence[bytes]) -> np.ndarray:
    """uint8 [n, SIGNATURE_BYTES]."""
    strip = Image.frombytes("RGB", (SIDE, SIDE * len(thumbnails)), b"".join(thumbnails))
    grey, colour = np.asarray(strip.convert("L")), np.asarray(strip.reduce(SIDE // 2).convert("YCbCr"))[..., 1:]
    return np.hstack([grey.reshape(-1, CELLS), colour.reshape(-1, 8)])


def moments(taken: np.ndarray) -> np.ndarray:
    """16 bits that tell two exposures apart without telling when they were; 0 where `taken` is NaN."""
    mixed = rng.derive(0, np.nan_to_num(taken).astype(np.int64)) % np.uint64(0xFFFF) + np.uint64(1)
    return np.where(np.isnan(taken), 0, mixed).astype(np.uint16)


class Looks(NamedTuple):
    """What decides whether two images are near-duplicates. One row per image."""

    signature: np.ndarray
    moment: np.ndarray
    label: np.ndarray

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(*(column[rows] for column in self))


def distances(one: Looks, rows: np.ndarray, other: Looks, others: np.ndarray) -> np.ndarray:
    """Between `one[rows]` and `other[others]`, row by row. Near-duplicates are at most 1 apart."""
    result = np.empty(len(rows))
    for start in range(0, len(rows), CHUNK):
        part = slice(start, start + CHUNK)
        a, b = one.take(rows[part]), other.take(others[part])
        difference = np.abs(a.signature.astype(np.int16) - b.signature)
        contrast = np.minimum(_contrast(a.signature), _contrast(b.signature))
        overall = np.sqrt(_squares(difference[:, :CELLS]) / CELLS) / contrast.clip(LEAST_CONTRAST)
        apart = np.maximum(overall / MOST_OVERALL, difference.max(1) / MOST_IN_A_CELL)
        two_exposures = (a.moment != b.moment) & (a.moment > 0) & (b.moment > 0)
        apart[two_exposures | (contrast < LEAST_CONTRAST)] = np.inf
        result[part] = apart * np.where(a.label == b.label, 1, ACROSS_CLASSES)
    return result


def _squares(values: np.ndarray) -> np.ndarray:
    values = values.astype(np.float32)  # exact: the sums stay under 2²⁴
    return np.einsum("ij,ij->i", values, values).astype(float)


def _contrast(signature: np.ndarray) -> np.ndarray:
    grey = signature[:, :CELLS]
    return np.sqrt(_squares(grey) / CELLS - (grey.sum(1, dtype=np.int32) / CELLS) ** 2)


def near_pairs(known: Looks, new: Looks) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(rows of `known`, rows of `new`, distances) of near-duplicates. Given one set twice, each pair comes once.

    An image meets a bounded number of others, so among many copies it is paired with a few, not with all.
    """
    found = [np.empty(0, dtype=np.int64)]
    keys = _sort_keys(known)
    both = ((key, key) for key in keys) if new is known else zip(keys, _sort_keys(new), strict=True)
    for known_key, new_key in both if len(known.label) and len(new.label) else ():
        order = np.argsort(known_key, kind="stable")
        queries = order if new is known else np.argsort(new_key, kind="stable")
        known_key, new_key = known_key[order], new_key[queries]
        place = np.arange(len(order)) if new is known else np.searchsorted(known_key, new_key)
        for step in range(1, NEIGHBOURS + 1) if new is known else range(-NEIGHBOURS, NEIGHBOURS):
            beside = (place + step).clip(0, len(order) - 1)
            together = known_key[beside] >> np.uint64(24) == new_key >> np.uint64(24)
            rows, others = order[beside[together]], queries[together]
            if new is known:
                rows, others = np.sort([rows, others], axis=0)[:, rows != others]
            found.append(rows * len(new.label) + others)
    rows, others = np.divmod(np.unique(np.concatenate(found)), max(1, len(new.label)))
    apart = distances(known, rows, new, others)
    return rows[apart <= 1], others[apart <= 1], apart[apart <= 1]


def _sort_keys(looks: Looks) -> Iterator[np.ndarray]:
    """For each grid, an image's cell in the upper 40 bits, and one more projection in the rest."""
    count = GRIDS * (PROJECTIONS + 1)
    # As many blocks of +1 as of −1, so brightness drops out. Whole numbers keep the product exact on any machine.
    signs = np.where(rng.uniform(np.arange(count), CELLS // 4).argsort(1) % 2, 1, -1).reshape(count, 8, 8)
    directions = signs.repeat(2, 1).repeat(2, 2).reshape(count, CELLS).astype(np.float32)
    projected = np.empty((count, len(looks.label)), dtype=np.uint16)
    for start in range(0, len(looks.label), CHUNK):
        grey = looks.signature[start : start + CHUNK, :CELLS].astype(np.float32)
        projected[:, start : start + CHUNK] = directions @ grey.T + 2**15
    for grid in projected.reshape(GRIDS, PROJECTIONS + 1, -1):
        cell = np.zeros(len(looks.label), dtype=np.uint64)
        for values in grid[1:]:  # half a step off, or every faint image would lie on the cells' borders
            cell = (cell + (values.astype(np.uint64) + GRID_STEP * SIDE // 2) // (GRID_STEP * SIDE)) * rng.GOLDEN
        yield cell >> np.uint64(24) << np.uint64(24) | grid[0]
    # A fixed camera's frames crowd one cell, but their times set them apart.
    yield np.where(looks.moment > 0, looks.moment, cell >> np.uint64(24)) << np.uint64(24) | projected[0]


def signature_column(signature: np.ndarray) -> pa.Array:
    data = pa.py_buffer(np.ascontiguousarray(signature).ravel())
    return pa.Array.from_buffers(pa.binary(SIGNATURE_BYTES), len(signature), [None, data])


def signature_array(column: pa.ChunkedArray) -> np.ndarray:
    array = column.combine_chunks()
    data = np.frombuffer(array.buffers()[1] or b"", dtype=np.uint8)[array.offset * SIGNATURE_BYTES :]
    return data[: len(array) * SIGNATURE_BYTES].reshape(-1, SIGNATURE_BYTES)


def identities(hashes: pa.Table, group: np.ndarray | None, classes: np.ndarray, name: str) -> pa.Table:
    """What `overlap` reads, for all of the data set `name`.

    `hashes` has the index's `digest`, `signature`, `moment` and `group_name`, and `classes` is from `class_keys`.
    """
    digests, names = hashes["digest"].to_numpy(), hashes["group_name"].to_numpy()
    group_digests = np.zeros_like(digests)
    if group is not None:  # known by its lowest digest, which means the same in other shards
        lowest = np.full(group.max() + 1, digests.max())
        np.minimum.at(lowest, group, digests)
        group_digests = lowest[group]
    origin = {
        "shards": digest(digests.tobytes() + group_digests.tobytes()),
        "name": rng.key(name),
        "sample": (np.sort(_marks(digests, names))[:SAMPLE] & np.uint64(0xFFFFFFFF)).tolist(),
    }
    columns = {name: hashes[name].combine_chunks() for name in ("digest", "signature", "moment", "group_name")}
    origins = pa.DictionaryArray.from_arrays(np.zeros(len(digests), dtype=np.int32), [json.dumps(origin)])
    return pa.table({**columns, "group": group_digests, "class": classes, "origin": origins})


def class_keys(names: Sequence[str]) -> np.ndarray:
    return np.array([rng.key(name.casefold()) for name in names])


def _marks(digests: np.ndarray, group_names: np.ndarray) -> np.ndarray:
    """Equal for one image in groups of one name."""
    return (digests ^ group_names.view(np.uint64))[group_names != 0]


def overlap(known: pa.Table, new: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Two disjoint masks over `new`: copies of a known image, and group-mates of one. See `Shards.identities`."""
    copies, mates = np.zeros((2, len(new)), dtype=bool)
    for rows, theirs in _by_origin(new):
        for known_rows, ours in _by_origin(known):
            a, b = _Identities(known, known_rows), _Identities(new, rows)
            same_group = np.isin(b["group"], a["group"]) & (b["group"] != 0)
            if ours["shards"] == theirs["shards"] and b["group"].all():
                # `prepare` has looked at these together, and what it left apart are not copies.
                a = _Identities(known, known_rows[np.isin(a["group"], b["group"])])
                b = _Identities(new, rows[same_group])
                mates[b.rows] = True
            else:
                mates[rows] |= same_group | _same_name(a, b, ours, theirs)
            copies[b.rows] |= np.isin(b["digest"], a["digest"])
            if not copies[b.rows].all():
                copies[b.rows[near_pairs(a.looks(), b.looks())[1]]] = True
    group = new["group"].to_numpy()
    mates |= np.isin(group, group[copies]) & (group != 0)
    return copies, mates & ~copies


class _Identities:
    def __init__(self, table: pa.Table, rows: np.ndarray) -> None:
        self.table, self.rows = table, rows

    def __getitem__(self, name: str) -> np.ndarray:
        return self.table[name].to_numpy()[self.rows]

    def looks(self) -> Looks:
        return Looks(signature_array(self.table["signature"].take(self.rows)), self["moment"], self["class"])


def _by_origin(table: pa.Table) -> Iterator[tuple[np.ndarray, dict]]:
    origins = table["origin"].combine_chunks()
    for number, text in enumerate(origins.dictionary.to_pylist()):
        if len(rows := np.flatnonzero(origins.indices.to_numpy() == number)):
            yield rows, json.loads(text)


def _same_name(known: _Identities, new: _Identities, ours: dict, theirs: dict) -> np.ndarray:
    """Patient 7 of one data set is patient 7 of another only if the two have an image in a group of one name.

    Or if the data sets themselves have one name, and the group's is more than a number.
    """
    names = new["group_name"]
    marks = _marks(known["digest"], known["group_name"]), _marks(new["digest"], names)
    related = bool(set(ours["sample"]) & set(theirs["sample"])) or np.isin(*marks).any()
    trusted = names != 0 if related else (names > 0) & (ours["name"] == theirs["name"])
    return trusted & np.isin(names, known["group_name"])
