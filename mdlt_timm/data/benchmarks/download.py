"""Large downloads that continue where they broke off."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import httpx2

from mdlt_timm.data.shards.streaming import retry, transfer
from mdlt_timm.errors import UserError
from mdlt_timm.runtime.files import PARTIAL, exclusive, user_cache
from mdlt_timm.runtime.progress import Progress, say


class Download(NamedTuple):
    name: str
    url: str
    md5: str | None = None
    git_blob: str | None = None  # the id that its repository lists for it
    page: str | None = None  # for a browser, where `url` isn't

    def matches(self, path: Path) -> bool:
        """Whether the file has the known hash, if one is known."""
        if not self.md5 and not self.git_blob:
            return True
        digest = hashlib.md5(usedforsecurity=False) if self.md5 else hashlib.sha1(b"blob %d\0" % path.stat().st_size)
        with path.open("rb") as file:
            return hashlib.file_digest(file, lambda: digest).hexdigest() == (self.md5 or self.git_blob)


class DownloadFailed(Exception):
    """Its text is the reason."""


def download(files: list[Download], folder_name: str, then: str) -> list[Path]:
    """The files in the user's cache. If one cannot be had, say how to get them by hand and `then` what to run."""
    folder = user_cache("downloads") / folder_name
    with exclusive(folder):
        for file in files:
            try:
                _download(file, folder / file.name)
            except DownloadFailed as failure:
                links = [f"  {one.page or one.url}" for one in files if not (folder / one.name).exists()]
                raise UserError(
                    f"cannot download {file.name}: {failure}. Run the same command again to continue, or get\n"
                    + "\n".join([*links, f"by hand, and {then} What has arrived is in {folder}."])
                ) from None
    return [folder / file.name for file in files]


def _download(file: Download, path: Path) -> None:
    if path.exists():
        return
    partial = path.with_name(path.name + PARTIAL)
    partial.touch()
    say(f"Downloading {file.name} to {path.parent}.")
    try:
        retry.retried(lambda: _continue(file, partial), transfer.BRIEF, _is_transient, lambda: partial.stat().st_size)
    except httpx2.HTTPError as error:
        status = retry.status_of(error)
        raise DownloadFailed(f"HTTP {status}" if status else str(error) or type(error).__name__) from None
    if not file.matches(partial):
        partial.unlink()
        raise DownloadFailed("what arrived does not have the published file's hash")
    partial.replace(path)


def _is_transient(error: Exception) -> bool:
    return isinstance(error, httpx2.HTTPError) and not retry.lasting_cause(error)


def _continue(file: Download, partial: Path) -> None:
    start = partial.stat().st_size
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
    with transfer.http_client() as client, client.stream("GET", file.url, headers=headers) as response:
        if start and response.status_code == 416:  # nothing is left to fetch
            return
        response.raise_for_status()
        if response.headers.get("Content-Type", "").startswith("text/html"):
            raise DownloadFailed("a web page came instead, as when a Drive link is locked or over its quota")
        start = start if response.status_code == 206 else 0
        total = (start + int(response.headers.get("Content-Length", 0))) >> 20
        with (
            partial.open("ab" if start else "wb") as out,
            Progress(file.name, total, "MiB", done=start >> 20, show=total > start >> 20) as progress,
        ):
            for chunk in response.iter_raw():
                out.write(chunk)
                progress.advance((out.tell() >> 20) - progress.done)
