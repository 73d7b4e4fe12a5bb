"""The files in zip and tar archives, read where they lie. No name in an archive ever becomes a path on disk."""

import bz2
import gzip
import lzma
import posixpath
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mdlt_timm.data.images import is_junk
from mdlt_timm.data.sources.base import MISSING, Files, Location, inside, open_zip
from mdlt_timm.errors import UserError
from mdlt_timm.runtime import rng
from mdlt_timm.runtime.files import atomic
from mdlt_timm.runtime.progress import say

ARCHIVE = re.compile(r"\.(zip|tar|tgz|tar\.(gz|bz2|xz))$", re.IGNORECASE)
DECOMPRESSORS: dict[bytes, Callable[[Path], Any]] = {b"\x1f\x8b\x08": gzip.open, b"BZh": bz2.open, b"\xfd7z": lzma.open}

Members = list[tuple[str, Location]]


def is_archive(name: str) -> bool:
    return bool(ARCHIVE.search(name))


def archive_files(archive: Path, scratch: Path) -> Files:
    """Of members with one name the last counts, as it would when unpacked."""
    return dict(archive_members(archive, scratch))


def archive_members(archive: Path, scratch: Path) -> Members:
    archive = archive.absolute()
    try:
        files = _zip_files(archive) if archive.suffix.lower() == ".zip" else _tar_files(archive, scratch)
    except (zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, lzma.LZMAError, zlib.error, EOFError) as error:
        raise UserError(f"{archive} is damaged or cut short ({error}). Download or copy it again.") from None
    except UnicodeDecodeError:
        raise UserError(f"the names in {archive} are not UTF-8. Unpack it, and give the folder.") from None
    return [(path, where) for path, where in files if not any(map(is_junk, path.split("/")))]


def _member(name: str, archive: Path) -> str:
    return inside(name, str(archive), "Pack the archive again with relative paths.")


def _zip_files(archive: Path) -> Members:
    with open_zip(str(archive)) as opened:
        members = [member for member in opened.infolist() if not member.is_dir()]
    if any(member.flag_bits & 1 for member in members):
        raise UserError(f"{archive} has a password. Unpack it, and give the folder.")
    return [
        (_member(member.filename, archive), Location(str(archive), 0, member.file_size, member.filename))
        for member in members
    ]


def _tar_files(archive: Path, scratch: Path) -> Members:
    plain = _decompressed(archive, scratch)
    files, links = [], {}
    with plain.open("rb") as file, tarfile.open(fileobj=file, mode="r:") as opened:
        for member in opened:
            if member.isfile():
                files.append((_member(member.name, archive), Location(str(plain), member.offset_data, member.size)))
            elif member.islnk() or member.issym():
                start = posixpath.dirname(member.name) if member.issym() else ""
                links[_member(member.name, archive)] = posixpath.normpath(posixpath.join(start, member.linkname))
        # tarfile stops without a word at a cut between members, or at a damaged header.
        file.seek(opened.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it has no end marker")
    by_name = dict(files)
    return files + [(name, by_name.get(target, MISSING)) for name, target in links.items()]


def _decompressed(archive: Path, scratch: Path) -> Path:
    """Workers read by offset, which a compressed stream doesn't allow."""
    with archive.open("rb") as file:
        decompress = DECOMPRESSORS.get(file.read(3))
    if not decompress:
        return archive
    status = archive.stat()
    plain = scratch.resolve() / f"{rng.key(str(archive), status.st_size, status.st_mtime_ns):016x}.unpacked"
    if not plain.exists():
        say(f"Decompressing {archive.name}.")
        with atomic(plain) as partial, decompress(archive) as packed, partial.open("wb") as unpacked:
            shutil.copyfileobj(packed, unpacked)
    return plain
