"""The store for shards behind a URL."""

import hashlib
import io
import multiprocessing
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.pool import ThreadPool
from typing import Any, BinaryIO

from mdlt_timm.data.shards.manifest import MANIFEST, Manifest, StoredFile
from mdlt_timm.data.shards.streaming import transfer
from mdlt_timm.data.shards.streaming.address import parse
from mdlt_timm.data.shards.streaming.cache import SHA256, Cache
from mdlt_timm.data.shards.streaming.prefetcher import Prefetcher
from mdlt_timm.errors import UserError
from mdlt_timm.runtime.files import user_cache
from mdlt_timm.runtime.progress import say

PROBES = 8  # at a time
PROBE_SECONDS = 5  # without any answer, after which the rest are left to be found when they are read


class CachedFile(io.FileIO):
    """Leaves the cache if its reader finds it damaged, so that the next run fetches it again."""

    def __exit__(self, kind: Any, error: Any, trace: Any) -> None:
        self.close()
        if isinstance(error, UserError):
            with suppress(FileNotFoundError):
                os.unlink(self.name)
            raise UserError(
                f"{self.name}, a cached shard, was damaged on disk and has been dropped. Run the same command again."
            ) from None


class RemoteStore:
    def __init__(self, url: str, cache_dir: str | None, cache_gb: float | None) -> None:
        self.address = parse(url)
        self.location = self.address.location
        self.folder = user_cache("shards", cache_dir)
        self.bound = None if cache_gb is None else int(cache_gb * 1e9)
        self.stored = transfer.fetch(self.address, MANIFEST, transfer.BRIEF)
        self.prefetcher: Prefetcher | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"prefetcher": None}

    def manifest(self) -> bytes:
        return self.stored

    def check(self, files: Iterable[StoredFile]) -> None:
        """The server is not asked: that takes a request a shard, which is left to `check_reachable`."""
        self.files = list(files)
        for file in self.files:
            if not SHA256.fullmatch(file.sha256):  # it becomes a file name
                raise UserError(f"{MANIFEST} in {self.location} has no valid hash for {file.name}. Upload it again.")
        self.cache = Cache(self.folder, Manifest.model_validate_json(self.stored), self.bound)
        if self.bound is not None and self.bound < self.cache.need:
            say(f"The shard cache may grow to {self.cache.need / 1e9:.3g} GB: training on this data needs that much.")

    def check_reachable(self, read_last: Iterable[StoredFile]) -> None:
        last = {file.name for file in read_last}
        absent = sorted((file for file in self.files if not self.cache.holds(file)), key=lambda f: f.name not in last)

        def ask(file: StoredFile) -> None:
            transfer.check_reachable(self.address, file.name, file.bytes, insist=file.name in last)

        # Unlike an executor's, these threads are not waited for: a silent server holds up neither the run nor a stop.
        with ThreadPool(PROBES) as pool, suppress(multiprocessing.TimeoutError):
            answers = pool.imap_unordered(ask, absent)
            for _ in absent:
                answers.next(PROBE_SECONDS)

    def open(self, file: StoredFile) -> BinaryIO:
        while True:
            self.cache.note_use(file)
            if self.cache.holds(file):
                with suppress(FileNotFoundError):  # evicted this instant by another process
                    return CachedFile(self.cache.path(file))
            self.fill(file, transfer.PATIENT)

    def fill(self, file: StoredFile, waits: Sequence[float]) -> None:
        def is_whole(content: bytes) -> bool:
            return len(content) == file.bytes and hashlib.sha256(content).hexdigest() == file.sha256

        self.cache.fill(file, lambda: transfer.fetch(self.address, file.name, waits, is_whole))

    def prefetch(self, files: Iterable[StoredFile]) -> None:
        if self.prefetcher is None:
            self.prefetcher = Prefetcher(self.cache, self.files, partial(self.fill, waits=transfer.BRIEF))
        self.prefetcher.announce(files)
