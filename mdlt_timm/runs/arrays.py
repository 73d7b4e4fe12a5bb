"""The files of a run's `analysis/` that reports are drawn from. docs/reports.md lists the arrays."""

from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from mdlt_timm.errors import UserError
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.runtime.files import atomic, check_format, parsing

FORMAT_VERSION = 1
ARRAYS = "arrays.npz"

Arrays = dict[str, np.ndarray]


def thumbnail_file(folder: RunFolder, number: int) -> Path:
    return folder.analysis / "mistakes" / f"{number:02d}.jpg"


def save_arrays(folder: RunFolder, arrays: dict[str, Any]) -> None:
    folder.analysis.mkdir(exist_ok=True)
    with atomic(folder.analysis / ARRAYS) as scratch, scratch.open("wb") as file:
        np.savez(file, format_version=FORMAT_VERSION, **arrays)


def load_arrays(folder: RunFolder) -> Arrays:
    """Empty for a run that made no analysis."""
    file = folder.analysis / ARRAYS
    if not file.is_file():
        return {}
    damaged = UserError(f"{file} is damaged. Restore it, or delete it to get a report without the analyses.")
    with parsing(damaged, EOFError, BadZipFile), file.open("rb") as stream, np.load(stream, allow_pickle=False) as npz:
        check_format(str(file), npz["format_version"].item(), FORMAT_VERSION)
        return dict(npz)
