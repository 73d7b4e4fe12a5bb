"""The five benchmarks whose split was published: their images, joined to that file."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from mdlt_timm.data.benchmarks.copies import downloaded_files, files_in
from mdlt_timm.data.benchmarks.download import Download, download
from mdlt_timm.data.images import is_image
from mdlt_timm.data.sources.base import Files, Source, name_key
from mdlt_timm.data.sources.reading import Reading
from mdlt_timm.data.sources.rows import keep_single_labels
from mdlt_timm.data.sources.tables import Listing
from mdlt_timm.errors import UserError, listing
from mdlt_timm.runtime.progress import say

SPLITS_URL = (
    "https://raw.githubusercontent.com/YyzHarry/multi-domain-imbalance/"
    "2efbfefd34542e365293f798d79f70cee5e54303/mdlt/dataset/split"
)
DOMAINNET_URL = "http://csr.bu.edu/ftp/visda/2019/multi-source"
TERRA_URL = "https://storage.googleapis.com/public-datasets-lila/caltechcameratraps"


class Benchmark(NamedTuple):
    split: Download
    images: list[Download]
    flat: bool = False  # its images come in one folder, and only the split says where each belongs


def _split(name: str, git_blob: str) -> Download:
    return Download(name, f"{SPLITS_URL}/{name}", git_blob=git_blob)


def _drive(name: str, file_id: str) -> Download:
    url = f"https://drive.usercontent.google.com/download?id={file_id}&export=download&confirm=t"
    return Download(name, url, page=f"https://drive.google.com/file/d/{file_id}/view")


BENCHMARKS = {
    "pacs-mlt": Benchmark(
        _split("PACS.csv", "8b93a6cbbfc0ebb87adb8b5865b73265d5e27eea"),
        [_drive("PACS.zip", "1JFr8f805nMUelQWWmfnJR3y4_SYoN5Pd")],
    ),
    "vlcs-mlt": Benchmark(
        _split("VLCS.csv", "468cc08876ded23e87af72a718e8a24597c73bd8"),
        [_drive("VLCS.tar.gz", "1skwblH1_okBwxWxmRsp9_qi15hyPpxg8")],
    ),
    "officehome-mlt": Benchmark(
        _split("OfficeHome.csv", "94d44ccb620f605fbc6fe8d519e0e5d118234a04"),
        [_drive("OfficeHome.zip", "1uY0pj7oFsjMxRwaD3Sxy0jgel0fsYXLC")],
    ),
    "terrainc-mlt": Benchmark(
        _split("TerraIncognita.csv", "e23c228e0320bbfa06eed28234bec122d6393e06"),
        [Download("eccv_18_all_images_sm.tar.gz", f"{TERRA_URL}/eccv_18_all_images_sm.tar.gz")],
        flat=True,
    ),
    "domainnet-mlt": Benchmark(
        _split("DomainNet.csv", "c80f98fbc291279a5e1633b6270bb83a497ac7eb"),
        [
            Download(path.removeprefix("groundtruth/"), f"{DOMAINNET_URL}/{path}", md5)
            for path, md5 in {
                "groundtruth/clipart.zip": "cd0d8f2d77a4e181449b78ed62bccf1e",
                "infograph.zip": "720380b86f9e6ab4805bb38b6bd135f8",
                "groundtruth/painting.zip": "1ae32cdb4f98fe7ab5eb0a351768abfd",
                "quickdraw.zip": "bdc1b6f09f277da1a263389efe0c7a66",
                "real.zip": "dcc47055e8935767784b7162e7c7cca6",
                "sketch.zip": "658d8009644040ff7ce30bb2e820850f",
            }.items()
        ],
    ),
}


def benchmark_of(table: Path) -> str | None:
    """The benchmark whose published split this is, byte for byte."""
    return next((name for name, known in BENCHMARKS.items() if table.is_file() and known.split.matches(table)), None)


def read_benchmark(name: str, copies: list[Path], table: Path | None, scratch: Path) -> Source:
    """Download what was not given. A split of the user's own makes data of another name, which is not official."""
    benchmark = BENCHMARKS[name]
    files = files_in(copies, scratch)
    if table is None:
        beside = [(copy if copy.is_dir() else copy.parent) / benchmark.split.name for copy in copies]
        table = next((path for path in beside if benchmark_of(path) == name), None)
    if table is None:
        [table] = download([benchmark.split], name, f"add `--split-file {benchmark.split.name}` to the command.")
    listed = Listing(Reading())
    listed.add_file(table)
    rows = listed.rows
    owner = benchmark_of(table)
    if owner is None:
        say(f"{table} is not the published {benchmark.split.name}, so these shards are not {name}.")
    elif owner != name:
        raise UserError(f"{table} is the split of {owner}, not of {name}. Give {benchmark.split.name}.")
    if not copies:
        then = f"run `mdlt prepare {name} COPY… --out SHARDS`, with archives or a folder as COPY."
        files = downloaded_files(download(benchmark.images, name, then), scratch)

    files = _by_listed_path(files, (row.path for row in rows), benchmark.flat)
    if absent := sorted({row.domain for row in rows} - {row.domain for row in rows if row.path in files}):
        example = next(row.path for row in rows if row.domain == absent[0])
        raise UserError(
            f"no image of {listing(absent)}, such as {example}, is in {listing(map(str, copies)) or 'the download'}. "
            f"Give every folder or archive of {name}, with the original file names."
        )
    source = listed.joined(owner or table.stem, files)
    keep_single_labels(source)
    source.official_split = owner is not None
    return source


def _by_listed_path(files: Files, listed: Iterable[str], flat: bool) -> Files:
    """Rename files to the paths that the split has for them, so that every copy gives the same shards.

    Copies differ in their top folders and in spelling (`Real World`, `Real_World`), so a file is known by its domain,
    class and name.
    """
    folder_key = cache(name_key)

    def key(path: str) -> tuple[str, ...]:
        *folders, name = path.split("/")[-3:]
        return (*map(folder_key, folders), name.casefold())

    candidates = defaultdict(list)
    for path in filter(is_image, files):
        candidates[key(path)].append(path)
        if flat:
            candidates[key(path)[-1:]].append(path)
    renamed, taken = {}, set()
    for path in listed:
        found = candidates.get(key(path)) or candidates.get(key(path)[-1:], [])
        if len(found) > 1:
            raise UserError(f"{path} is there twice: {listing(found, 2)}. Give a folder that holds one copy only.")
        if found:
            renamed[path] = files[found[0]]
            taken.add(found[0])
    return {path: where for path, where in files.items() if path not in taken} | renamed
