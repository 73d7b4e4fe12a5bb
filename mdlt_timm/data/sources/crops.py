"""Labelled frames and their boxes, as labelled crops."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from mdlt_timm.data.images import is_image
from mdlt_timm.data.sources.base import MISSING, Files, Source, SourceImage, folder_of, name_key, words
from mdlt_timm.data.sources.boxes import read_boxes
from mdlt_timm.data.sources.rows import labels_by_path
from mdlt_timm.data.sources.table import Box
from mdlt_timm.errors import UserError
from mdlt_timm.runtime.progress import say

# What a detector would call the subject of a label that has one of these words. Any other is an animal.
KINDS = {
    **dict.fromkeys(("human", "humans", "person", "people", "homo"), "person"),
    **dict.fromkeys(("vehicle", "vehicles", "car", "truck", "motorcycle", "bicycle", "atv"), "vehicle"),
}
EMPTY = ("empty", "blank", "nothing", "false_trigger")


def crop(source: Source, file: Path, confidence: float | None) -> None:
    """Put a crop for each box in its frame's place. Frames that give none are left out and counted."""
    frames = {image.path: image for image in source.images if image.location is not MISSING}
    boxes = read_boxes(file, {path: frame.location for path, frame in frames.items()}, confidence)
    labels, rows = labels_by_path(source.images), defaultdict(list)
    for image in source.images:
        rows[image.path].append(image)
    classes = {key: label for some in labels.values() for key, label in some.items()}
    crops: list[SourceImage] = [image for image in source.images if image.location is MISSING]  # to be reported
    unclear, cropped = [], set()
    for path, some in boxes.items():
        for number, box in enumerate(some, 1):
            if label := _label(box, some, labels[path], classes):
                # A frame that is listed in two splits or domains is refused later, as it is without boxes.
                for frame in {image._replace(label=label) for image in rows[path]}:
                    where = frame.location._replace(box=(box.x, box.y, box.width, box.height))
                    crops.append(frame._replace(path=f"{path}#{number}", location=where, group=frame.group or path))
                cropped.add(path)
            else:
                unclear.append(f"{path}#{number}")
    if not cropped:
        raise UserError(f"{file} has no box for any labelled image. Lower --box-confidence, or leave out --boxes.")
    say(f"{file.name} gives {sum(map(len, boxes.values())) - len(unclear):,} crops of {len(cropped):,} images.")
    source.left_out(
        "not_in_box_file", f"images that {file.name} lacks, or marks as failed", frames.keys() - boxes.keys()
    )
    source.left_out("no_box", "images without a box of their label", boxes.keys() - cropped)
    source.left_out("unlabelled_boxes", "boxes that cannot be given one of their image's labels", unclear)
    source.images = crops


def names_classes(file: Path, files: Files) -> bool:
    """Whether the labels are in a file of boxes: people drew and named them, and no folder has such a name."""
    boxes = read_boxes(file, {path: where for path, where in files.items() if is_image(path)})
    names = {name_key(box.name) for some in boxes.values() for box in some if box.confidence is None}
    folders = {name_key(name) for folder in set(map(folder_of, boxes)) for name in folder.split("/")}
    return bool(names - {"animal", "object", "group", *KINDS, *EMPTY}) and not names & folders


def _label(box: Box, beside: list[Box], labels: Mapping[str, str], classes: Mapping[str, str]) -> str | None:
    """A box's own name if the frame has that label, and else the frame's one label that can be meant."""
    key = name_key(box.name)
    if key in labels:
        return labels[key]
    if box.confidence is None and key in classes and len({other.name for other in beside}) > 1:
        return classes[key]
    if box.confidence is None and len(labels) == 1 and len({other.name for other in beside}) == 1:
        return next(iter(labels.values()))
    # A detection in an empty frame is a false one, which a classifier of crops should learn to call empty.
    meant = [label for known, label in labels.items() if known in EMPTY or _kind(label) == _kind(box.name)]
    named = any(name_key(other.name) in labels for other in beside if _kind(other.name) == _kind(box.name))
    return meant[0] if len(meant) == 1 and not named else None


def _kind(name: str) -> str:
    return next((KINDS[word] for word in words(name) if word in KINDS), "animal")
