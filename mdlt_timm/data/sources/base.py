"""What every kind of source comes down to: a list of images with their names."""

import os
import posixpath
import re
import unicodedata
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from mdlt_timm.data.images import UnreadableImage
from mdlt_timm.data.shards.manifest import Split
from mdlt_timm.errors import UserError, listing, unknown
from mdlt_timm.runtime.progress import say


class Location(NamedTuple):
    """Where an image's bytes are: a whole file, a stretch of one, or a member of a zip archive."""

    file: str
    offset: int = 0
    size: int = -1
    member: str | None = None
    box: tuple[float, float, float, float] | None = None  # x, y, width and height in the upright picture, from 0 to 1

    def read(self) -> bytes:
        try:
            if self.member is not None:
                return _zip(self.file, os.getpid()).read(self.member)
            with open(self.file, "rb", buffering=0) as file:
                if self.size < 0:
                    return file.readall()
                return os.pread(file.fileno(), self.size, self.offset)
        except FileNotFoundError:
            raise UnreadableImage("missing") from None
        except OSError as error:
            raise UnreadableImage(error.strerror or str(error)) from None
        except Exception as error:  # each of zip's compression methods has its own
            raise UnreadableImage(f"cannot be unpacked ({error})") from None


MISSING = Location("")
Files = dict[str, Location]  # by relative path, with forward slashes


def open_zip(file: str) -> zipfile.ZipFile:
    return zipfile.ZipFile(file, metadata_encoding="utf-8")  # macOS writes UTF-8 names without saying so


@lru_cache(maxsize=16)
def _zip(file: str, process: int) -> zipfile.ZipFile:
    """Kept open, per process: forked ones would share a file position."""
    return open_zip(file)


class SourceImage(NamedTuple):
    path: str  # identifies the image in the index and in predictions; relative, with forward slashes
    domain: str
    label: str  # the class's name
    location: Location
    split: Split | None = None  # given for all of a source's images, or for none
    group: str | None = None  # images of one group stay in one split


@dataclass
class Source:
    name: str
    images: list[SourceImage]
    classes: list[str] = field(default_factory=list)  # in the source's own order, if it has one
    official_split: bool = False  # whether the given split is the published one of the benchmark `name`
    notes: dict[str, Any] = field(default_factory=dict)  # for the manifest
    crops: bool = False  # whether the images were cut round boxes already
    value_range: tuple[float, float] | None = None  # what became black and white, if they were made 8-bit already

    def left_out(self, note: str, what: str, paths: Iterable[str]) -> None:
        """Say which images are not among `images`, and count them in the notes."""
        if names := sorted(set(paths)):
            self.notes[note] = len(names)
            say(f"Left out {len(names):,} {what}: {listing(names, 3)}.")


def name_key(name: str) -> str:
    """The same for spellings of one name, such as `Real World` and `real_world`. The letters `a` and `A` are two."""
    name = unicodedata.normalize("NFC", name.strip())
    return name if len(name) == 1 else re.sub(r"[\s_-]+", "_", name.casefold())


def position_of(kind: str, name: str, names: list[str]) -> int:
    """Where a name that the user typed is among `names`."""
    if name in names:  # `AA` and `Aa` may both be there
        return names.index(name)
    for number, option in enumerate(names):
        if name_key(option) == name_key(name):
            return number
    raise unknown(kind, name, names)


def words(name: str) -> list[str]:
    """`public`, `test` and `2019` of `PublicTest_2019`."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def inside(path: str, where: str, mend: str) -> str:
    """`path` in normal form, refused if it leaves the root that it is relative to."""
    normal = posixpath.normpath(path.replace("\\", "/"))
    if normal.startswith(("/", "../")) or normal == ".." or normal[1:3] == ":/":
        raise UserError(f"{where}: the path {path!r} leaves the root of the images. {mend}")
    return normal
