"""The rings that `prepare` writes, as the training order meets them."""

import numpy as np
import pytest

from mdlt_timm.data.imbalance import thin
from mdlt_timm.data.loading.sampler import BatchSampler
from mdlt_timm.data.prepare import make_shards
from mdlt_timm.data.prepare.layout import lay_out
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.data.sources.base import Location, Source, SourceImage
from tests.data.pictures import put

COUNTS = np.array([[1200, 500, 200, 60, 26, 20, 3, 1], [1, 2, 0, 19, 40, 200, 400, 900], [20, 10, 5, 0, 1, 1, 1, 1]])


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rings")
    where = Location(str(folder / put(folder, "one.jpg")))
    images = [
        SourceImage(f"{domain}/{label}/{number:04d}", str(domain), str(label), where, "train")
        for (domain, label), count in np.ndenumerate(COUNTS)
        for number in range(count)
    ]
    make_shards(Source("rings", images), folder / "out", shard_size=40, val_per_pair=0, test_per_pair=0)
    return Shards(str(folder / "out"))


def ring_of(shards, domain):
    return [number for number, shard in enumerate(shards.manifest.shards) if shard.ring == domain]


def test_pairs_lie_evenly_round_a_ring_or_wholly_outside(shards):
    assert [len(ring_of(shards, domain)) for domain in range(3)] == [50, 39, 0]
    for (domain, label), count in np.ndenumerate(COUNTS[:2]):
        where = shards.shard[(shards.domain == domain) & (shards.label == label)]
        per_shard = np.bincount(where, minlength=len(shards.manifest.shards))[ring_of(shards, domain)]
        assert per_shard.sum() == (count if count >= 26 else 0)
        assert np.abs(per_shard.cumsum() - np.linspace(0, per_shard.sum(), len(per_shard) + 1)[1:]).max() <= 1


def test_shards_are_shuffled_within_and_against_the_source(shards):
    first = np.flatnonzero(shards.shard == 0)
    assert (np.diff(shards.label[first]) < 0).sum() > 5
    numbers = [int(path[-4:]) for path in shards.paths(first[shards.label[first] == 0])]
    assert max(numbers) - min(numbers) > 600


@pytest.mark.parametrize("balanced", [False, True])
@pytest.mark.parametrize("ratio", [0, 0.5])
def test_reads_stay_in_a_moving_window(shards, balanced, ratio):
    rows = np.flatnonzero(thin(shards.domain, shards.label, ratio=ratio, classes=3, seed=0))
    weights = shards.counts(rows) > 0 if balanced else None
    order = BatchSampler(shards, rows, key=3, batch_size=24, domains_per_batch=8, weights=weights)
    batches = np.stack([shards.shard[order(step)] for step in range(200)])
    for domain in range(2):
        ring, seen = ring_of(shards, domain), set()
        gap = 2 / (1 - ratio)
        for batch in batches[:, domain]:
            read = np.unique(batch[np.isin(batch, ring)])
            span = len(ring) + 1 - np.diff(read, append=read[0] + len(ring)).max()
            # A window straddles one shard more, and the sparsest pair's nearest image may lie a gap to either side.
            assert span <= shards.manifest.window + 1 + 2 * gap
            seen |= set(read)
        assert seen == set(ring)


def test_class_balanced_sampling_is_even_over_every_300_steps(shards):
    rows = shards.rows("train")
    order = BatchSampler(shards, rows, key=5, batch_size=24, domains_per_batch=8, weights=shards.counts(rows) > 0)
    per_step = np.stack([shards.counts(order(step).ravel()) for step in range(900)])
    expected = (COUNTS > 0) * 300 * 24 / (COUNTS > 0).sum(1, keepdims=True)
    for start in range(0, 601, 50):
        assert (np.abs(per_step[start : start + 300].sum(0) - expected) <= 4.5 * np.sqrt(expected)).all()


def test_small_domains_share_shards_and_no_image_is_lost():
    random = np.random.default_rng(0)
    domain = np.repeat(np.arange(140), random.integers(5, 60, 140))
    split = random.integers(-1, 3, len(domain))
    plan = lay_out(domain, random.integers(0, 9, len(domain)), split, shard_size=1000, seed=0)
    assert len(plan) <= 6
    for number, name in enumerate(("train", "val", "test")):
        members = np.concatenate([shard.members for shard in plan if shard.split == name])
        assert sorted(members) == np.flatnonzero(split == number).tolist()
