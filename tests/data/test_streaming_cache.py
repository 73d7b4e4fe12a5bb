"""The shard cache under the training order, many processes and kills."""

import multiprocessing
import os
import subprocess
import sys
import time

import numpy as np
import pytest

from mdlt_timm.data.loading.sampler import BatchSampler
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.data.shards.streaming.cache import LIVE_SECONDS, SHA256
from tests.data.counted_shards import content, counted_shards
from tests.data.file_server import serve

COUNTS = [[9000, 2500, 480, 20, 1], [2, 0, 600, 3400, 8000], [30, 9, 1, 0, 0]]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return counted_shards(tmp_path_factory.mktemp("ringed") / "shards", COUNTS, held=100)


@pytest.fixture
def server(folder):
    with serve(folder) as server:
        yield server


def cached_bytes(cache):
    with cache._locked("folder"):
        return sum(path.stat().st_size for path in cache.folder.iterdir() if path.is_file())


def read_and_compare(shards, rows):
    assert dict(shards.read(rows)) == {position: content(row) for position, row in enumerate(rows)}


def wait_for(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("it never happened")


def training_order(shards, balanced):
    rows = shards.rows("train")
    weights = shards.counts(rows) > 0 if balanced else None
    return BatchSampler(shards, rows, key=0, batch_size=40, domains_per_batch=8, weights=weights)


@pytest.mark.parametrize(("balanced", "ahead"), [(False, 0), (True, 0), (True, 30)])
def test_a_pass_through_a_tenth_of_the_space_fetches_each_shard_once(server, tmp_path, balanced, ahead):
    shards = Shards(server.url, tmp_path)
    cache, order = shards.store.cache, training_order(shards, balanced)
    assert cache.bound == sum(shard.bytes for shard in shards.manifest.shards) // 10

    for step in range(285):  # nearly once round both rings, with more validation data than the cache holds
        if ahead:
            for later in [step + ahead] if step else range(ahead + 1):
                shards.prefetch(order(later).ravel())
        read_and_compare(shards, order(step).ravel())
        if step % 100 == 50:
            read_and_compare(shards, np.concatenate([shards.rows("val"), shards.rows("test")]))
        assert cached_bytes(cache) <= cache.bound

    fetched = [server.gets[shard.name] for shard in shards.manifest.shards if shard.split == "train"]
    assert np.count_nonzero(fetched) > 0.95 * len(fetched)
    # What is fetched ahead may lie past the end of the pass, which is the start of the next.
    assert sum(fetched) < 1.1 * len(fetched) if ahead else max(fetched) == 1


def test_streamed_balanced_draws_are_even_all_round_the_ring_for_pairs_of_any_size(server, tmp_path):
    shards = Shards(server.url, tmp_path)
    order, present = training_order(shards, balanced=True), np.array(COUNTS) > 0
    for first in (0, 100, 200):
        drawn = shards.counts(np.concatenate([order(step).ravel() for step in range(first, first + 100)]))
        assert drawn == pytest.approx(4000 * present / present.sum(1, keepdims=True), rel=0.12)


def test_a_bound_below_the_windows_need_is_raised_and_that_is_said(server, tmp_path, capsys):
    shards = Shards(server.url, tmp_path, 1e-9)
    assert "The shard cache may grow to" in capsys.readouterr().err
    order = training_order(shards, balanced=True)
    for step in range(60):
        read_and_compare(shards, order(step).ravel())
    assert max(server.gets.values()) == 1
    assert cached_bytes(shards.store.cache) < sum(shard.bytes for shard in shards.manifest.shards) / 10


def test_prefetching_stays_ahead_of_a_long_pass_without_outrunning_the_cache(server, tmp_path):
    shards = Shards(server.url, tmp_path)
    shards.prefetch(shards.rows("train"))
    for number, shard in enumerate(shards.manifest.shards[:60]):
        wait_for(lambda shard=shard: shards.store.cache.holds(shard))
        read_and_compare(shards, np.flatnonzero(shards.shard == number))
    assert max(server.gets.values()) == 1
    assert len(server.gets) < 70

    process = shards.store.prefetcher.process
    shards.store.prefetcher.pipe.close()  # as when the trainer is killed
    assert process.wait(60) == 0


def test_prefetching_follows_the_readers_when_validation_interrupts_training(server, tmp_path):
    shards = Shards(server.url, tmp_path)
    shards.prefetch(np.concatenate([shards.rows("train")[:2000], shards.rows("val")]))
    wait_for(lambda: shards.store.cache.holds(shards.manifest.shards[0]))
    first, *others = np.unique(shards.shard[shards.rows("val")])
    read_and_compare(shards, np.flatnonzero(shards.shard == first))
    for number in others:
        wait_for(lambda number=number: shards.store.cache.holds(shards.manifest.shards[number]))
        read_and_compare(shards, np.flatnonzero(shards.shard == number))
    assert max(server.gets.values()) == 1


def worker(shards, first):
    order = training_order(shards, balanced=True)
    for step in range(first, 30, 2):
        read_and_compare(shards, order(step).ravel())


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_and_a_second_run_share_each_download(server, tmp_path, method):
    shards, second_run = Shards(server.url, tmp_path, 1), Shards(server.url, tmp_path, 1)
    first_rows = training_order(shards, balanced=True)(0).ravel()
    server.faults[shards.manifest.shards[shards.shard[first_rows[0]]].name] = ["stall"]
    shards.prefetch(first_rows)
    assert server.stalled.wait(60)  # so that the workers start in the middle of a download

    workers = [multiprocessing.get_context(method).Process(target=worker, args=(shards, n)) for n in range(2)]
    for process in workers:
        process.start()
    server.released.set()
    worker(second_run, 0)
    for process in workers:
        process.join(120)
    assert [process.exitcode for process in workers] == [0, 0]
    assert {count for name, count in server.gets.items() if name.endswith(".tar")} == {1}
    read_and_compare(shards, shards.rows("val")[:1])  # the parent's connections outlived its children


def test_an_open_shard_survives_its_eviction(server, tmp_path):
    shards = Shards(server.url, tmp_path)
    rows = np.flatnonzero(shards.shard == 0)
    reading = shards.read(rows)
    first = next(reading)
    read_and_compare(Shards(server.url, tmp_path), np.arange(200, 4000))
    assert not shards.store.cache.holds(shards.manifest.shards[0])
    assert [image for _, image in (first, *reading)] == [content(row) for row in rows]


def test_a_kill_during_a_download_leaves_nothing_in_the_way(server, tmp_path):
    server.faults["train-0.tar"] = ["stall"]
    code = "import sys; from mdlt_timm.data.shards.reader import Shards; next(Shards(*sys.argv[1:]).read([0]))"
    with subprocess.Popen([sys.executable, "-c", code, server.url, tmp_path]) as process:
        assert server.stalled.wait(60)
        process.kill()
    half_written = tmp_path / "shards" / f"{'0' * 64}.partial"
    half_written.write_bytes(b"what a kill during the write would leave")
    read_and_compare(Shards(server.url, tmp_path), np.arange(5))
    assert not half_written.exists()


def test_other_data_is_evicted_only_once_idle_and_other_files_never(server, tmp_path):
    with serve(counted_shards(tmp_path / "other", [[50, 50]], salt="other")) as other_server:
        other = Shards(other_server.url, tmp_path)
        list(other.read(np.arange(1)))
    cache, shard = other.store.cache, other.manifest.shards[0]
    (cache.folder / "notes.partial").write_text("mine")
    shards = Shards(server.url, tmp_path)
    read_and_compare(shards, np.arange(4000))
    assert cache.holds(shard)

    for path in (cache.path(shard), cache.folder / "used" / shard.sha256):
        os.utime(path, (time.time() - 2 * LIVE_SECONDS,) * 2)
    read_and_compare(shards, np.arange(4000, 4200))
    assert not cache.holds(shard)
    assert [p.name for p in cache.folder.iterdir() if p.is_file() and not SHA256.fullmatch(p.name)] == ["notes.partial"]
