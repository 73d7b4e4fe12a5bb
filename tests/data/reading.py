"""Sources as `prepare` reads them, without the making of shards. Their files need hold no pictures."""

from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import pytest

from mdlt_timm.data.prepare import dispatch
from mdlt_timm.data.prepare.catalog import Catalog
from mdlt_timm.data.shards.manifest import SPLITS
from mdlt_timm.data.sources.base import MISSING
from mdlt_timm.errors import UserError


class Read(NamedTuple):
    rows: dict  # {path: (domain, class, split or None)}
    groups: dict
    locations: dict
    classes: list
    notes: dict


def read(source, scratch="scratch/work", **flags):
    def catalogued(reader, out, **_):
        found = reader(Path(out))
        return found, Catalog(found)

    with patch.object(dispatch, "make_shards", catalogued):
        found, catalog = dispatch.prepare(source, scratch, **flags)
    rows = {
        path: (catalog.domains[domain], catalog.classes[label], SPLITS[split] if split >= 0 else None)
        for path, domain, label, split in zip(catalog.paths, catalog.domain, catalog.label, catalog.split, strict=True)
    }
    groups, locations = (dict(zip(rows, each, strict=True)) for each in (catalog.groups, catalog.locations))
    missing = {"missing": count} if (count := catalog.locations.count(MISSING)) else {}
    return Read(rows, groups, locations, catalog.classes, found.notes | missing)


def labels(found):
    return {path: row[1] for path, row in found.rows.items()}


def splits(found):
    return {path: row[2] for path, row in found.rows.items()}


def domains(found):
    return {row[0] for row in found.rows.values()}


def refused(source, **flags):
    with pytest.raises(UserError) as caught:
        read(source, **flags)
    return str(caught.value)


def touch(*paths):
    """Files in the current folder, each holding its own path."""
    for path in paths:
        write(path, path)


def write(path, content, encoding="utf-8"):
    file = Path(path)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes((content if isinstance(content, str) else "\n".join(content)).encode(encoding))
    return path


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """Import this to run a module's tests in an empty folder."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scratch/work").mkdir(parents=True)
