"""Other people's webdataset shards. Only images, JSON and short texts are read: nothing is ever unpickled."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path

from mdlt_timm.data.images import UnreadableImage, is_image
from mdlt_timm.data.sources.base import Files, Source, name_key, split_in_name
from mdlt_timm.data.sources.rows import USUAL, SourceRow, find_column, find_columns, from_rows, text
from mdlt_timm.errors import UserError

LONGEST_TEXT = 1000  # bytes


def _samples(files: Files) -> Iterator[tuple[str, Files]]:
    """(the image's path, the sample's members by extension). As in webdataset, a key ends at its first dot."""
    samples: dict[str, Files] = defaultdict(dict)
    for path, where in files.items():
        folder, slash, name = path.rpartition("/")
        stem, _, extension = name.partition(".")
        samples[folder + slash + stem][extension] = where
    for key, members in samples.items():
        if images := sorted(extension for extension in members if is_image(f".{extension}")):
            yield f"{key}.{min(images, key=len)}", members


def _fields(path: str, members: Files, named: Mapping[str, str]) -> dict[str, str]:
    """A sample's columns: the keys of its JSON, and its other members by extension."""
    wanted = {name_key(name) for role, usual in USUAL.items() for name in (*usual, named.get(role, ""))}
    fields: dict[str, str] = {}
    try:
        for extension, where in members.items():
            if extension.lower() == "json":
                content = json.loads(where.read())
                fields |= {key: text(value) for key, value in content.items()} if isinstance(content, dict) else {}
            elif (name := extension.removesuffix(".txt")) and name_key(name) in wanted and where.size <= LONGEST_TEXT:
                fields[name] = where.read().decode().strip()
    except (ValueError, UnreadableImage):
        raise UserError(f"the sample of {path} has a member that is not valid JSON or text. Mend the shard.") from None
    return fields


def is_webdataset(files: Files, named: Mapping[str, str]) -> bool:
    """Whether the first images have labels beside them, or at least no folders that could name their class."""
    return any(
        len(members) > 1 and ("/" not in path or find_column("label", _fields(path, members, named), named))
        for path, members in islice(_samples(files), 20)
    )


def from_webdataset(name: str, shards: dict[Path, Files], named: Mapping[str, str]) -> Source:
    named = {role: column for role, column in named.items() if role != "path"}
    same_names = len({shard.name for shard in shards}) < len(shards)
    samples = []
    for shard, files in shards.items():
        prefix = "/".join(shard.absolute().parts[-3 if same_names else -1 :])
        split = split_in_name(shard.name) or split_in_name(shard.absolute().parent.name) or ""
        for path, members in _samples(files):
            samples.append((f"{prefix}/{path}", _fields(path, members, named), split, files[path]))
    names = list(dict.fromkeys(key for _, fields, _, _ in samples for key in fields))
    columns = find_columns(names or ["(nothing)"], named, name, needed="label")
    rows, numbers = [], {}
    for path, fields, split, where in samples:
        _, label, domain, given, group = (fields.get(columns.get(role, ""), "") for role in USUAL)
        rows.append(SourceRow(path, label, domain, given or split, group, where))
        if fields.get("cls", "").isdecimal():
            numbers[label] = int(fields["cls"])
    return from_rows(name, rows, sorted(numbers, key=numbers.__getitem__))
