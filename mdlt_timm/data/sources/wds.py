"""Other people's webdataset shards. Only images, JSON and short texts are read: nothing is ever unpickled."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from mdlt_timm.data.images import UnreadableImage, is_image
from mdlt_timm.data.sources.archives import ARCHIVE, Members, archive_members
from mdlt_timm.data.sources.base import Files, Source, folder_of
from mdlt_timm.data.sources.column_names import is_known
from mdlt_timm.data.sources.columns import Columns
from mdlt_timm.data.sources.completion import completed
from mdlt_timm.data.sources.reading import Reading
from mdlt_timm.data.sources.rows import TEXTS, SourceRow, from_rows
from mdlt_timm.data.sources.table import SEVERAL, Table
from mdlt_timm.errors import UserError

LONGEST_TEXT = 1000  # bytes


def _stems(path: str) -> list[str]:
    """What comes before each dot of a file's name, the longest first."""
    return [path[:at] for at in range(len(path) - 1, len(folder_of(path)), -1) if path[at] == "."]


def _keys(paths: Iterable[str]) -> dict[str, str]:
    """Each member's key. webdataset ends it at the first dot, which makes one sample of `05.1.jpg` and `05.2.jpg`."""
    stems = {path: _stems(path) for path in paths}
    of_images, of_others = (
        {stem for path in stems if is_image(path) == kind for stem in stems[path]} for kind in (True, False)
    )
    shared = of_images & of_others
    return {path: next((stem for stem in some if stem in shared), some[0]) for path, some in stems.items() if some}


def _samples(shard: Path, members: Members) -> Iterator[tuple[str, Files]]:
    """(key, members by extension). Where tars were joined a key comes again, and then gets a number."""
    from webdataset.tariterators import group_by_keys

    keys, seen = _keys(path for path, _ in members), Counter[str]()
    entries = []
    for path, where in members:
        if path in keys:
            seen[path] += 1
            key = keys[path] + (f"~{seen[path]}" if seen[path] > 1 else "")
            entries.append({"fname": (key, path[len(keys[path]) + 1 :]), "data": where, "__url__": shard})
    entries.sort(key=lambda entry: entry["fname"])  # type: ignore[arg-type, return-value]
    for sample in group_by_keys(entries, keys=lambda name: name, lcase=False):
        yield sample.pop("__key__"), {extension: where for extension, where in sample.items() if extension != "__url__"}


def _fields(key: str, members: Files, named: Mapping[str, str]) -> dict[str, Any]:
    """A sample's columns: the keys of its JSON, and its other members by extension."""
    fields: dict[str, Any] = {}
    try:
        for extension, where in members.items():
            if extension.lower().rpartition(".")[2] == "json":
                content = json.loads(where.read())
                fields |= content if isinstance(content, dict) else {}
            elif where.size <= LONGEST_TEXT and is_known(
                name := extension.removesuffix(".txt") or "txt", named, *TEXTS
            ):
                fields[name] = where.read().decode()
    except (ValueError, UnreadableImage):
        raise UserError(f"the sample {key} has a member that is not valid JSON or text. Fix the shard.") from None
    return fields


def is_webdataset(files: Files, named: Mapping[str, str]) -> bool:
    """Whether the first images have labels beside them, or at least no folders that could name their class."""
    samples: dict[str, Files] = {}
    first = sorted(files)[:400]
    for path, key in _keys(first).items():
        samples.setdefault(key, {})[path[len(key) + 1 :]] = files[path]

    def is_sample(key: str, members: Files) -> bool:
        if len({is_image(f".{extension}") for extension in members}) < 2:
            return False
        return "/" not in key or any(is_known(name, named, "label") for name in _fields(key, members, named))

    return any(is_sample(*sample) for sample in islice(samples.items(), 100))


def from_webdataset(name: str, shards: list[Path], reading: Reading, scratch: Path) -> Source:
    wanted = reading.columns.get("path", "").lstrip(".")
    named = {role: column for role, column in reading.columns.items() if role != "path"}
    same_names = len({shard.name for shard in shards}) < len(shards)
    folders = {shard.absolute().parent for shard in shards}
    rows, records, further, imageless = [], [], [], []
    for shard in shards:
        prefix = "/".join(shard.absolute().parts[-3 if same_names else -1 :])
        split = reading.splits.of_shard(shard, ARCHIVE.sub("", shard.name), len(folders) > 1)
        for key, members in _samples(shard, archive_members(shard, scratch)):
            images = [extension for extension in members if is_image(f".{extension}") or extension == wanted]
            images.sort(key=lambda extension: (wanted not in (extension, extension.rpartition(".")[0]), len(extension)))
            further += [f"{prefix}/{key}.{extension}" for extension in images[1:]]
            if images:
                rows.append(SourceRow(f"{key}.{images[0]}", "", "", split, "", members[images[0]], prefix))
                records.append(_fields(f"{prefix}/{key}", members, named))
            else:
                imageless.append(f"{prefix}/{key}")
    table = Table.of_records(name, records)
    table.header = table.header or ["(nothing)"]
    table.cells = table.cells or [[""] * len(records)]
    columns = Columns(table, Reading(named, reading.splits), needed="label", images=True)
    columns.announce()
    labelled, numbers = [], {}
    for row, record, (labels, domain, split, group) in zip(
        rows, records, zip(*map(columns.of, TEXTS), strict=True), strict=True
    ):
        for label in labels.split(SEVERAL):
            labelled.append(row._replace(label=label, domain=domain, split=split or row.split, group=group))
            if str(record.get("cls", "")).strip().isdecimal():
                numbers[int(record["cls"])] = label
    paths, order = [f"{row.table}/{row.path}" for row in labelled], list[str]()
    if any("/" in row.path for row in labelled):  # the folders that the samples were packed from
        labelled, order = completed(name, labelled, reading)
    labelled = [row._replace(path=path) for row, path in zip(labelled, paths, strict=True)]
    source = from_rows(name, labelled, reading, order or [numbers[number] for number in sorted(numbers)])
    source.left_out("further_images", "further images of samples (--image-column names the one to take)", further)
    source.left_out("not_images", "samples without an image", imageless)
    return source
