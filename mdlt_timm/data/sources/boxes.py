"""The boxes in a MegaDetector, COCO or Camtrap DP file, by the image that they are in."""

import math
from pathlib import Path
from typing import Any

from mdlt_timm.data.images import UnreadableImage, open_image
from mdlt_timm.data.sources.base import Files, Location
from mdlt_timm.data.sources.columns import Columns
from mdlt_timm.data.sources.finder import Finder
from mdlt_timm.data.sources.formats import parsed_json
from mdlt_timm.data.sources.reading import Reading
from mdlt_timm.data.sources.rows import SourceRow
from mdlt_timm.data.sources.table import Box, text
from mdlt_timm.data.sources.tables import content_of, json_tables
from mdlt_timm.errors import UserError
from mdlt_timm.runtime.files import parsing

CONFIDENCE = 0.2  # what MegaDetector advises, for a file that names no threshold of its own

Listed = dict[SourceRow, list[Box]]


def read_boxes(file: Path, files: Files, confidence: float | None = None) -> dict[str, list[Box]]:
    """The boxes of each of `files` that `file` describes: from 0 to 1, inside the picture, and the surest first.

    An image in which nothing was found has an empty list. One that is not listed, or that the detector failed on, is
    absent. A detector's boxes under `confidence` are passed over.
    """
    if confidence is not None and not 0 <= confidence <= 1:
        raise UserError(f"--box-confidence {confidence}: give a number from 0 to 1.")
    name = str(file)
    content = parsed_json(name, content_of(name, Location(name)))
    listed, advised = _detections(name, content) if _is_detections(content) else (_annotations(name, content), None)
    least = next(value for value in (confidence, advised, CONFIDENCE) if value is not None)
    boxes: dict[str, list[Box]] = {}
    for path, some in zip(Finder(files)(list(listed)), listed.values(), strict=True):
        if path:
            sure = (_in_picture(box, files[path]) for box in some if box.confidence is None or box.confidence >= least)
            kept = {box[:5]: box for box in (*boxes.get(path, []), *sure) if box}
            boxes[path] = sorted(kept.values(), key=lambda box: (-(box.confidence or 0), box[:5]))
    if not boxes:
        listing = f", such as {next(iter(listed)).path}," if listed else ""
        raise UserError(
            f"none of the images in {file}{listing} is among those given, whose paths look like "
            f"{next(iter(files), '(nothing)')}. Give the boxes of these images."
        )
    return boxes


def _is_detections(content: Any) -> bool:
    images = content.get("images") if isinstance(content, dict) else None
    return isinstance(images, list) and any(isinstance(image, dict) and "detections" in image for image in images)


def _row(name: str, path: str, alias: str = "") -> SourceRow:
    return SourceRow(path.replace("\\", "/").removeprefix("./"), "", "", "", "", table=name, alias=alias)


def _detections(name: str, content: dict[str, Any]) -> tuple[Listed, float | None]:
    with parsing(
        UserError(f"{name} is not MegaDetector's output: a detection needs a conf and a bbox of four numbers.")
    ):
        kinds = content.get("detection_categories", {"1": "animal", "2": "person", "3": "vehicle"})
        listed: Listed = {}
        for image in content["images"]:
            if image.get("detections") is not None and not image.get("failure"):
                boxes = listed.setdefault(_row(name, image["file"]), [])
                for found in image["detections"]:
                    x, y, width, height = map(float, found["bbox"])
                    boxes.append(
                        Box(x, y, width, height, kinds.get(text(found.get("category")), ""), float(found["conf"]))
                    )
        advised = ((content.get("info") or {}).get("detector_metadata") or {}).get("typical_detection_threshold")
        return listed, None if advised is None else float(advised)


def _annotations(name: str, content: Any) -> Listed:
    table = json_tables(name, content, Location, {})[0] if isinstance(content, dict) else None
    if table is None or not table.boxes:
        raise UserError(
            f"{name} holds no boxes. --boxes takes MegaDetector's output, or COCO or Camtrap DP with boxes."
        )
    columns, listed = Columns(table, Reading(), needed="path"), Listed()
    for number, (path, alias) in enumerate(zip(columns.of("path"), columns.of("alias"), strict=True)):
        listed.setdefault(_row(name, path, alias), []).extend([table.boxes[number]] if number in table.boxes else [])
    return listed


def _in_picture(box: Box, where: Location) -> Box | None:
    """The part of a box that is in the picture, if it has one."""
    across = down = 1
    if box.pixels:
        try:
            across, down = open_image(where.read()).size
        except UnreadableImage:  # it is reported when its crop is read
            return box._replace(x=0.0, y=0.0, width=1.0, height=1.0, pixels=False)
    x, y, width, height = box.x / across, box.y / down, box.width / across, box.height / down
    if not all(map(math.isfinite, (x, y, width, height))):
        return None
    left, top = max(x, 0.0), max(y, 0.0)
    width, height = min(width - (left - x), 1 - left), min(height - (top - y), 1 - top)
    return Box(left, top, width, height, box.name, box.confidence) if width > 0 and height > 0 else None
