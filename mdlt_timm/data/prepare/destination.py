"""The folder that `prepare` writes: all or nothing, and never at the cost of a file of the user's."""

import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from mdlt_timm.data.images import is_junk
from mdlt_timm.data.prepare.settings import PrepareSettings, flag
from mdlt_timm.data.prepare.writing import INFO
from mdlt_timm.data.shards.manifest import MANIFEST, Manifest
from mdlt_timm.errors import UserError, listing
from mdlt_timm.runtime.files import LOCK, claim, parsing, sha256, write_json
from mdlt_timm.runtime.progress import say

WORK = ".preparing"
OURS = re.compile(r"(train|val|test)-\d{6}\.tar|index\.parquet|_info\.json")


class Destination:
    """Everything is made in `work` and then moved up, the manifest last. Without a manifest, `train` takes nothing."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.work = folder, folder / WORK
        self.finished: Manifest | None = None

    @contextmanager
    def claimed(self, settings: PrepareSettings) -> Iterator[None]:
        new = not self.folder.exists()
        refusal = "already holds {}. Choose a new or empty folder for --out."
        with claim(self.folder, partial(self._foreign, settings), refusal):
            if self.work.exists() and not self.finished:
                say(f"Continuing the unfinished work in {self.folder}.")
            self.work.mkdir(exist_ok=True)
            try:
                yield
            finally:
                # While files of ours lie about without a manifest, the work folder is what marks them as ours.
                if self.finished or not (any(self.work.iterdir()) or self._ours()):
                    shutil.rmtree(self.work)
                if new and [path.name for path in self.folder.iterdir()] == [LOCK]:
                    shutil.rmtree(self.folder)

    def _foreign(self, settings: PrepareSettings, present: set[str]) -> list[str]:
        if MANIFEST not in present:
            return [] if self.work.is_dir() else [name for name in present if not is_junk(name)]
        with parsing(UserError(f"{self.folder} has a damaged or foreign {MANIFEST}. Choose another --out.")):
            self.finished = Manifest.model_validate_json((self.folder / MANIFEST).read_bytes())
        made = PrepareSettings().model_dump() | self.finished.settings
        asked = settings.model_dump(mode="json").items()
        if changed := [f"{flag(name)} {made[name]}, not {value}" for name, value in asked if made[name] != value]:
            raise self._taken(f"made with {listing(changed)}")
        return []

    def holds(self, name: str, same_source: Callable[[str], bool]) -> bool:
        """Whether these shards are here already, whole. Damaged ones are given up, to be made again."""
        if not self.finished:
            return False
        if not same_source(self.finished.source_digest):
            same_name = self.finished.name == name
            raise self._taken("of other images, labels or splits" if same_name else f"of {self.finished.name}")
        for file in (self.finished.index, *self.finished.shards):
            path = self.folder / file.name
            if not path.is_file() or sha256(path) != file.sha256:
                say(f"{path} is missing or damaged. Making the shards again.")
                (self.folder / MANIFEST).unlink()
                self.finished = None
                return False
        return True

    def finish(self, manifest: Manifest) -> None:
        for path in self._ours():  # of an attempt that was killed right here
            path.unlink()
        for name in (INFO, manifest.index.name, *(shard.name for shard in manifest.shards)):
            (self.work / name).replace(self.folder / name)
        write_json(self.folder / MANIFEST, manifest.model_dump())
        self.finished = manifest

    def _ours(self) -> list[Path]:
        return [path for path in self.folder.iterdir() if OURS.fullmatch(path.name)]

    def _taken(self, how: str) -> UserError:
        return UserError(f"{self.folder} holds finished shards {how}. Choose another --out, or delete that folder.")
