"""Random numbers as pure functions of keys, so that no generator's state has to be saved or shared."""

import hashlib

import numpy as np

GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def key(*parts: int | str) -> int:
    """A 63-bit key for a seed, a stage's name, a step, a purpose…"""
    return int.from_bytes(hashlib.blake2b(repr(tuple(map(str, parts))).encode(), digest_size=8).digest()) >> 1


def derive(keys: int | np.ndarray, counters: np.ndarray) -> np.ndarray:
    """An independent key for each (key, counter), broadcast: the SplitMix64 sequence of the key, at the counter."""
    x = np.asarray(keys, dtype=np.uint64) + (counters.astype(np.uint64) + np.uint64(1)) * GOLDEN
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def uniform(keys: int | np.ndarray, count: int) -> np.ndarray:
    """`count` draws from [0, 1) for each key: [*keys.shape, count]."""
    bits = derive(np.asarray(keys, dtype=np.uint64)[..., None], np.arange(count))
    return (bits >> np.uint64(11)) * 2.0**-53
