"""What every command needs from the operating system: whole files, locks, cores and memory."""

import csv
import ctypes
import fcntl
import hashlib
import json
import os
import platform
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from mdlt_timm.errors import UserError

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


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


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


def cores() -> int:
    """The cores this process may use, which under Slurm are fewer than the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def reuse_freed_memory() -> None:
    """glibc hands each large tensor back to the kernel, which must zero it again: up to a third of a CPU step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, most_mappings = -1, -4  # from malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        ctypes.CDLL(None).mallopt(most_mappings, 0)
