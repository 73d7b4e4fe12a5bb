"""Which images are copies or group-mates of known ones, within one data set or between two."""

import hashlib
import json
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from mdlt_timm.data.signatures import Looks, from_column, near_pairs
from mdlt_timm.runtime import rng

SAMPLE = 32  # images by which two data sets are seen to be related, whichever of their rows are compared


def jpeg_digests(size: np.ndarray, crc32: np.ndarray) -> np.ndarray:
    """Equal for equal JPEGs. The index of every format version has both parts."""
    return crc32.astype(np.uint64) << np.uint64(32) | size.astype(np.uint64)


def identities(hashes: pa.Table, group: np.ndarray | None, classes: np.ndarray, name: str) -> pa.Table:
    """What `overlap` reads, for all of the data set `name`.

    `hashes` has `digest` and the index's `signature`, `moment` and `group_name`. `classes` is from `class_keys`.
    """
    digests, names = hashes["digest"].to_numpy(), hashes["group_name"].to_numpy()
    group_digests = np.zeros_like(digests)
    if group is not None:  # known by its lowest digest, which means the same in other shards
        lowest = np.full(group.max() + 1, digests.max())
        np.minimum.at(lowest, group, digests)
        group_digests = lowest[group]
    origin = {
        "shards": hashlib.sha256(digests.tobytes() + group_digests.tobytes()).hexdigest(),
        "name": rng.key(name),
        "sample": np.sort(_marks(digests, names))[:SAMPLE].tolist(),
    }
    columns = {name: hashes[name] for name in ("digest", "signature", "moment", "group_name")}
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
        column = self.table["signature"]
        signature = from_column(column if len(self.rows) == len(column) else column.take(self.rows))
        return Looks(signature, self["moment"], self["class"])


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
