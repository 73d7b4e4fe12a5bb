"""The files in the folders and archives that hold a benchmark's images."""

from pathlib import Path

from mdlt_timm.data.images import is_image
from mdlt_timm.data.sources.archives import archive_files, is_archive
from mdlt_timm.data.sources.base import Files, Location
from mdlt_timm.data.sources.folders import folder_files
from mdlt_timm.errors import UserError


def files_in(copies: list[Path], scratch: Path) -> Files:
    """Each copy's files, under its name. Archives in a folder are read too, unless they have been unpacked there."""
    files: Files = {}
    for copy in copies:
        if copy.is_dir():
            found = folder_files(copy)
            packed = [] if any(map(is_image, found)) else [copy / name for name in found if is_archive(name)]
            found |= files_in(packed, scratch)
        elif not copy.exists():
            raise UserError(f"{copy} does not exist. Check the path.")
        else:
            found = archive_files(copy, scratch) if is_archive(copy.name) else {"": Location(str(copy.absolute()))}
        name = copy.resolve().name if copy.name in ("", "..") else copy.name
        files |= {f"{name}/{path}".rstrip("/"): where for path, where in found.items()}
    return files


def downloaded_files(paths: list[Path], scratch: Path) -> Files:
    try:
        return files_in(paths, scratch)
    except UserError as error:
        raise UserError(f"{error} Delete it first: it is kept between runs.") from None
