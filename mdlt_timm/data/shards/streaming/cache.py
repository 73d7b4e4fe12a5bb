"""A bounded folder of fetched shards that any number of processes share.

Files are named by their hash and appear whole or not at all. All other state is on disk too, as locks that die with
their owner and as time stamps, so a kill at any moment leaves nothing to repair. Eviction only unlinks, which doesn't
disturb a reader that has the file open.
"""

import fcntl
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mdlt_timm.data.shards.manifest import Manifest, Shard, StoredFile
from mdlt_timm.runtime.files import PARTIAL, write_bytes

SHA256 = re.compile("[0-9a-f]{64}")
LIVE_SECONDS = 300  # how long after its last use or its arrival a file is still taken to be wanted
DOWNLOADS = 4  # at a time, for each training process
EDGES = 2  # a window lies across shard boundaries, at a slightly different place for each class


def modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except FileNotFoundError:
        return 0.0


class Cache:
    def __init__(self, folder: Path, manifest: Manifest, bound: int | None) -> None:
        self.folder = folder
        self.own = {file.sha256 for file in (manifest.index, *manifest.shards)}
        self.per_ring = manifest.window + EDGES
        self.resident = [shard for shard in manifest.shards if shard.split == "train" and shard.ring is None]
        self.rings: dict[int, list[Shard]] = defaultdict(list)
        for shard in manifest.shards:
            if shard.ring is not None:
                self.rings[shard.ring].append(shard)

        sizes = [shard.bytes for shard in manifest.shards]
        largest = max(sizes, default=0)
        ring_sizes = [sorted((shard.bytes for shard in ring), reverse=True) for ring in self.rings.values()]
        self.ahead = max(DOWNLOADS * largest, sum(ring[0] for ring in ring_sizes))  # bytes fetched before their use
        window = sum(shard.bytes for shard in self.resident) + sum(sum(ring[: self.per_ring]) for ring in ring_sizes)
        passing = 2 * largest + self.ahead  # validation streams past, while the window and what is ahead of it stay
        self.need = max(min(window + self.ahead + passing, sum(sizes) + manifest.index.bytes), manifest.index.bytes)
        self.bound = max(self.need, sum(sizes) // 10 if bound is None else bound)
        for name in ("locks", "used"):
            (folder / name).mkdir(parents=True, exist_ok=True)

    def path(self, file: StoredFile) -> Path:
        return self.folder / file.sha256

    def holds(self, file: StoredFile) -> bool:
        try:
            return self.path(file).stat().st_size == file.bytes
        except FileNotFoundError:
            return False

    def note_use(self, file: StoredFile) -> None:
        (self.folder / "used" / file.sha256).touch()

    def used(self, sha256: str) -> float:
        """When a file was last opened. The stamp outlives the file."""
        return modified(self.folder / "used" / sha256)

    def awaits_use(self, sha256: str) -> bool:
        return modified(self.folder / sha256) > max(self.used(sha256), time.time() - LIVE_SECONDS)

    def fill(self, file: StoredFile, fetch: Callable[[], bytes]) -> None:
        """Fetch a file unless it is here; of several processes that ask at once, one does."""
        with self._locked(file.sha256):
            if self.holds(file):
                return
            content = fetch()
            with self._locked("folder"):
                self._make_room(len(content))
                write_bytes(self.path(file), content)

    def _make_room(self, incoming: int) -> None:
        for path in self.folder.glob(f"*{PARTIAL}"):
            if SHA256.fullmatch(path.stem):
                path.unlink()  # writers hold the folder's lock, so this one was killed
        files = {path.name: path.stat() for path in self.folder.iterdir() if SHA256.fullmatch(path.name)}
        used = {name: self.used(name) for name in files}
        last = {name: max(used[name], stat.st_mtime) for name, stat in files.items()}
        # What a live run on other data uses counts against that run's bound, or the two would evict each other.
        counted = [name for name in files if name in self.own or last[name] < time.time() - LIVE_SECONDS]
        excess = sum(files[name].st_size for name in counted) + incoming - self.bound

        # Age alone would drop the shard of a rare class or a rarely drawn domain before one that a window has left.
        wanted = {shard.sha256 for shard in self.resident}
        for ring in self.rings.values():
            here = [shard.sha256 for shard in ring if shard.sha256 in files]
            wanted.update(sorted(here, key=used.__getitem__)[-self.per_ring :])
        for name in sorted(counted, key=lambda name: (name in wanted, self.awaits_use(name), last[name])):
            if excess <= 0:
                break
            (self.folder / name).unlink(missing_ok=True)
            excess -= files[name].st_size

    @contextmanager
    def _locked(self, name: str) -> Iterator[None]:
        with (self.folder / "locks" / name).open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)  # unlike lockf, it also holds between the threads of one process
            yield
