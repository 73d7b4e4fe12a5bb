"""A source's images to a folder of shards: convert, split, lay out, write."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from mdlt_timm.data.prepare.assign import Assignment
from mdlt_timm.data.prepare.catalog import NO_SPLIT, Catalog
from mdlt_timm.data.prepare.convert import Conversion, Converted, convert
from mdlt_timm.data.prepare.destination import Destination
from mdlt_timm.data.prepare.grouping import Groups
from mdlt_timm.data.prepare.layout import WINDOW, lay_out
from mdlt_timm.data.prepare.settings import PrepareSettings
from mdlt_timm.data.prepare.value_range import choose_range
from mdlt_timm.data.prepare.writing import write
from mdlt_timm.data.shards.manifest import OWN_RANGES, SPLITS, Manifest
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.data.sources.base import Source
from mdlt_timm.errors import UserError, listing
from mdlt_timm.runtime.files import cores
from mdlt_timm.runtime.progress import say

StrPath = str | PathLike[str]


def make_shards(
    source: Source | Callable[[Path], Source], out: StrPath, *, workers: int | None = None, **values: Any
) -> Manifest:
    """Turn a list of images, with or without given splits, into shards. `values` are the fields of `PrepareSettings`.

        images = [SourceImage("photo/dog/1.jpg", "photo", "dog", Location("/data/1.jpg"), "train"), …]
        make_shards(Source("pets", images, official_split=True), "shards", size=128)

    `source` may be a function instead. It is called once `out` is known to be free, with a scratch folder that survives
    a kill and is removed at the end. The split stays official only if no image was left out of it or moved.
    """
    settings, destination = PrepareSettings.checked(values), Destination(Path(out).expanduser())
    if workers is not None and workers < 1:
        raise UserError(f"--workers {workers}: give at least 1.")
    workers = workers or cores()
    old = Shards(str(settings.keep_split)) if settings.keep_split else None
    with destination.claimed(settings):
        source = source if isinstance(source, Source) else source(destination.work)
        if settings.resplit:
            source = replace(source, images=[image._replace(split=None) for image in source.images])
        if settings.name:
            if source.official_split and settings.name != source.name:
                raise UserError(
                    f"this is the published split of {source.name}, which keeps its name. Leave out --name."
                )
            source = replace(source, name=settings.name.strip())
        catalog = Catalog(source)
        if destination.holds(source.name, partial(_made_from, catalog, old, workers)):
            say(f"{destination.folder} already holds these shards, finished. Nothing to do.")
        else:
            destination.finish(_build(source, catalog, settings, old, destination.work, workers))
    assert destination.finished
    return destination.finished


def _made_from(catalog: Catalog, old: Shards | None, workers: int, source_digest: str) -> bool:
    stamp, _, kept = source_digest.partition("+")
    return kept == (old.manifest.fingerprint if old else "") and catalog.matches(stamp, workers)


def _build(
    source: Source, catalog: Catalog, settings: PrepareSettings, old: Shards | None, work: Path, workers: int
) -> Manifest:
    # Said before the long work, so that a source that was misread can be stopped early.
    for role, title, names in (("domain", "Domains", catalog.domains), ("label", "Classes", catalog.classes)):
        doubt = f". If there are more, check the folder levels or pass --{role}-column." if len(names) == 1 else ""
        say(f"{title} ({len(names)}): {listing(names, 8)}{doubt}")
    assignment = Assignment(catalog, settings, old)
    wanted = settings.value_range
    if old and not wanted:
        wanted = "each" if OWN_RANGES in old.manifest.notes else old.manifest.value_range
    how = Conversion(settings.size, wanted if isinstance(wanted, tuple) else None, source.official_split)
    converted = convert(catalog.locations, work, how, workers)
    notes = _account(catalog, converted, settings.skip_unreadable)
    value_range = choose_range(catalog, converted.facts, wanted)
    if value_range and value_range != how.value_range:  # known only now that every image has been seen
        converted = convert(catalog.locations, work, how._replace(value_range=value_range), workers)
    if not value_range and (deep := int(np.isfinite(converted.facts["low"]).sum())):
        notes[OWN_RANGES] = deep
    groups = Groups(catalog, converted, settings.burst_seconds)
    split = assignment(converted, groups)
    plan = lay_out(catalog.domain, catalog.label, split, shard_size=settings.shard_size, seed=settings.seed)
    shards, index = write(plan, catalog, converted, groups, work, workers)
    counts = " / ".join(f"{np.count_nonzero(split == number):,} {name}" for number, name in enumerate(SPLITS))
    say(f"Wrote {counts} images in {len(shards)} shards, {sum(shard.bytes for shard in shards) / 1e6:,.1f} MB.")
    return Manifest(
        name=source.name,
        official_split=source.official_split and assignment.as_given and not converted.failures,
        domains=catalog.domains,
        classes=catalog.classes,
        size=settings.size,
        reduced=int(converted.facts["reduced"][split != NO_SPLIT].sum()),
        crops=source.crops or any(where.box for where in catalog.locations),
        value_range=value_range or source.value_range,
        unseen_domains=assignment.unseen_domains,
        window=WINDOW,
        index=index,
        shards=shards,
        notes=source.notes | notes | assignment.notes,
        settings=settings.model_dump(mode="json"),
        source_digest=catalog.stamp(converted.facts["file"]) + (f"+{old.manifest.fingerprint}" if old else ""),
    )


def _account(catalog: Catalog, converted: Converted, skip_unreadable: bool) -> dict[str, Any]:
    """Say what was wrong with the source, and stop if images are lost without the user's leave."""
    unreadable = {catalog.paths[image]: reason for image, reason in converted.failures.items()}
    if unreadable:
        say("\n".join(f"{path}: {reason}" for path, reason in unreadable.items()))
        lost = f"{len(unreadable):,} of {len(catalog.paths):,} images, listed above, are missing or unreadable."
        if not skip_unreadable:
            raise UserError(f"{lost} Fix them or add --skip-unreadable; the work so far is kept.")
        say(f"{lost} They are left out.")
    cut = [catalog.paths[image] for image in np.flatnonzero(converted.facts["cut"])]
    if cut:
        say(f"Kept {len(cut):,} JPEGs that are cut short, with the missing part grey: {listing(cut, 3)}.")
    if catalog.repeats:
        say(f"Left out {catalog.repeats:,} rows that repeat another.")
    if catalog.respelled:
        say(f"Joined spellings: {listing(f'{old!r} is {new!r}' for old, new in catalog.respelled.items())}.")
    notes = {"unreadable": unreadable, "cut": len(cut), "repeated": catalog.repeats, "respelled": catalog.respelled}
    return {name: value for name, value in notes.items() if value}
