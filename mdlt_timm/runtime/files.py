"""What every command needs from the operating system: whole files, folders of its own, cores and memory."""

import csv
import ctypes
import fcntl
import hashlib
import json
import os
import platform
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import platformdirs

from mdlt_timm.errors import UserError, listing

PARTIAL = ".partial"
LOCK = ".lock"


def flush(path: Path) -> None:
    """Put a file on the disk, where it survives a machine that is switched off."""
    with path.open("rb") as file:
        os.fsync(file.fileno())


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path`, whole and on disk, only if the block succeeds."""
    scratch = path.with_name(path.name + PARTIAL)
    try:
        yield scratch
        flush(scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


FORMULA = re.compile(r"(?![-+][0-9.]+\Z)[-+=@\t\r]")  # a class named -1 is none


def write_csv(file: TextIO, rows: Iterable[Iterable[Any]]) -> None:
    """Write rows; text that a spreadsheet would run as a formula gets a leading apostrophe."""
    csv.writer(file, lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell for cell in row] for row in rows
    )


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_format(what: str, version: Any, newest: int) -> None:
    if not isinstance(version, int) or version > newest:
        raise UserError(f"{what} has format version {version}; this release reads up to {newest}. Upgrade mdlt-timm.")


@contextmanager
def parsing(damaged: UserError, *errors: type[Exception]) -> Iterator[None]:
    """Raise `damaged` if the block meets content of the wrong shape, or one of its parser's own `errors`."""
    errors += (ValueError, KeyError, TypeError, AttributeError)
    try:
        yield
    except errors:
        raise damaged from None


def versioned(what: Path | str, content: Any, newest: int) -> Any:
    """`content`, unless a later release wrote it. Call it while `parsing`: damaged content may have no version."""
    check_format(str(what), content["format_version"], newest)
    return content


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Hold `folder` against other commands. The kernel drops the lock when its owner dies, however it dies."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / LOCK).open("a") as file:
        try:
            # Unlike flock, lockf is not inherited by forked workers, which may outlive a killed owner.
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise UserError(
                f"{folder} is in use by a live mdlt command. Wait for it or choose another --out."
            ) from None
        yield


@contextmanager
def claim(folder: Path, foreign: Callable[[set[str]], Iterable[str]], refusal: str) -> Iterator[None]:
    """Hold `folder` as a command's --out, unless `foreign` picks any of the names in it. `refusal` has {} for those."""

    def check() -> None:
        if folder.is_file():
            raise UserError(f"{folder} is a file. Choose a new or empty folder as --out.")
        if names := sorted(foreign({path.name for path in folder.glob("*")})):
            raise UserError(f"{folder} {refusal.format(listing(names))}")

    check()  # before locking, so as to leave not even a lock file in a folder of the user's
    with exclusive(folder):
        check()  # another command may have finished in between
        yield


def user_cache(purpose: str, chosen: str | Path | None = None) -> Path:
    """A folder of our own under the chosen one, else under `MDLT_CACHE`, else in the user's cache folder."""
    root = chosen or os.environ.get("MDLT_CACHE") or platformdirs.user_cache_path("mdlt-timm")
    return Path(root).expanduser().resolve() / purpose


def cores() -> int:
    """The cores this process may use, which under Slurm are fewer than the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def reuse_freed_memory() -> None:
    """glibc hands each large tensor back to the kernel, which must zero it again: up to a third of a CPU step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, most_mappings = -1, -4  # from malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        ctypes.CDLL(None).mallopt(most_mappings, 0)
