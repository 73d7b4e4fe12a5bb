"""Where a shard folder's files come from."""

from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, Protocol

from mdlt_timm.data.shards.manifest import MANIFEST, StoredFile
from mdlt_timm.data.shards.streaming.address import is_url
from mdlt_timm.errors import UserError


class Store(Protocol):
    """A store is handed to loader workers, so it must survive both fork and pickling."""

    location: str  # safe to show and to save: holds no credentials

    def manifest(self) -> bytes: ...

    def check(self, files: Iterable[StoredFile]) -> None:
        """Refuse what can be seen to be missing or cut without reading it."""

    def check_reachable(self, read_last: Iterable[StoredFile]) -> None:
        """Before long work, finish `check` where that takes time, and spare no cost on the files that it reads last."""

    def open(self, file: StoredFile) -> BinaryIO:
        """The file on a local disk, fetched first if need be."""

    def prefetch(self, files: Iterable[StoredFile]) -> None:
        """Note, without blocking, that these files will be opened soon, in this order."""


class LocalStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.expanduser().resolve()
        self.location = str(self.folder)

    def manifest(self) -> bytes:
        if not (self.folder / MANIFEST).is_file():
            raise UserError(f"{self.folder} holds no finished shards (no {MANIFEST}). Make them with `mdlt prepare`.")
        return (self.folder / MANIFEST).read_bytes()

    def check(self, files: Iterable[StoredFile]) -> None:
        for file in files:
            path = self.folder / file.name
            if not path.is_file() or path.stat().st_size != file.bytes:
                raise UserError(f"{path} is missing, cut short or altered. Copy it again, or rerun `mdlt prepare`.")

    def check_reachable(self, read_last: Iterable[StoredFile]) -> None:
        """`check` has seen them all."""

    def open(self, file: StoredFile) -> BinaryIO:
        return (self.folder / file.name).open("rb", buffering=0)

    def prefetch(self, files: Iterable[StoredFile]) -> None:
        """Local files need no fetching."""


def open_store(location: str, cache_dir: str | None = None, cache_gb: float | None = None) -> Store:
    if not is_url(location):
        return LocalStore(Path(location))
    from mdlt_timm.data.shards.streaming.remote import RemoteStore  # local data shouldn't wait for network libraries

    return RemoteStore(location, cache_dir, cache_gb)
