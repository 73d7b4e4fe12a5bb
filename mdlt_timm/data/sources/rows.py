"""Rows of names, from any kind of source, as labelled images."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from mdlt_timm.data.shards.manifest import SPLITS
from mdlt_timm.data.sources.base import MISSING, Location, Source, SourceImage, name_key
from mdlt_timm.data.sources.reading import Reading
from mdlt_timm.data.sources.split_names import DROP
from mdlt_timm.errors import UserError, listing
from mdlt_timm.runtime.progress import say

TEXTS = ("label", "domain", "split", "group")  # the roles besides the path


class SourceRow(NamedTuple):
    """A row's cells as text; a missing cell is empty. An image with two labels has two rows."""

    path: str
    label: str
    domain: str
    split: str
    group: str
    location: Location = MISSING
    table: str = ""  # the file that the row is from
    alias: str = ""  # where the path is a URL, the name that a local copy may have


def from_rows(
    name: str,
    rows: list[SourceRow],
    reading: Reading,
    classes: Iterable[str] = (),
    if_no_splits: str = "If these are no splits, pass --layout or --split-column.",
) -> Source:
    """Images without a label, and those of dropped splits, are left out and counted."""
    source = Source(name, [], list(classes))
    labelled = [row for row in rows if row.label]
    if len(labelled) < len(rows):
        paths = {row.path for row in rows} - {row.path for row in labelled}
        source.left_out("unlabelled", "images without a label", paths)
    reading.splits.met({row.split for row in rows})
    uses = reading.splits.uses({row.split: row.path for row in reversed(labelled)}, if_no_splits)
    if renamed := [
        f"{split} as {use}" for split, use in sorted(uses.items()) if use in SPLITS and use != split and split
    ]:
        say(f"Read the splits {listing(renamed, 8)}.")
    if DROP in uses.values():
        kept = [row for row in labelled if uses[row.split] != DROP]
        paths = {row.path for row in labelled} - {row.path for row in kept}
        source.left_out("dropped_splits", "images of the splits that --splits drops", paths)
        labelled = kept
    splits = {split: next((known for known in SPLITS if known == use), None) for split, use in uses.items()}
    has_domains = reading.columns.get("domain") != "" and any(row.domain for row in labelled)
    has_groups = reading.columns.get("group") != ""
    for path, label, domain, split, group, location, _, _ in labelled:
        if has_domains and not domain:
            raise UserError(
                f"{path} has no domain, though other images have. Fill it in, or pass --domain-column none."
            )
        kept_group = group if group and has_groups else None
        source.images.append(
            SourceImage(path, domain if has_domains else name, label, location, splits[split], kept_group)
        )
    return source


def labels_by_path(images: Iterable[SourceImage]) -> dict[str, dict[str, str]]:
    """Each image's labels, by their `name_key`."""
    labels: dict[str, dict[str, str]] = defaultdict(dict)
    for image in images:
        labels[image.path].setdefault(name_key(image.label), image.label)
    return labels


def keep_single_labels(source: Source) -> None:
    """A classifier learns one label for an image."""
    rows = Counter(image.path for image in source.images)
    labels = labels_by_path(image for image in source.images if rows[image.path] > 1)
    if several := {path for path, names in labels.items() if len(names) > 1}:
        source.images = [image for image in source.images if image.path not in several]
        source.left_out("several_labels", "images with several labels (--boxes can crop them apart)", several)


def share_no_class(pairs: Iterable[tuple[str, str]]) -> bool:
    """Whether there are several domains in these (domain, class) pairs, and no class is in two."""
    keys = {(name_key(domain), name_key(label)) for domain, label in set(pairs)}
    return len({domain for domain, _ in keys}) > 1 and len({label for _, label in keys}) == len(keys)
