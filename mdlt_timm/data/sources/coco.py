"""COCO-style JSON, as COCO Camera Traps, iNaturalist and labelling tools write it, as a table of annotations."""

from collections import Counter, defaultdict
from typing import Any

from mdlt_timm.data.sources.table import Box, Table, text
from mdlt_timm.errors import UserError
from mdlt_timm.runtime.files import parsing


def is_coco(content: Any) -> bool:
    return isinstance(content, dict) and "images" in content and bool(content.keys() & {"annotations", "categories"})


def from_coco(name: str, content: dict[str, Any]) -> Table:
    """A row has the fields of its category, its annotation and its image. An image without annotations has one row."""
    with parsing(UserError(f"{name} is not valid COCO JSON: it needs images, annotations and categories with ids.")):
        categories = {text(category["id"]): category for category in content.get("categories", [])}
        annotations = defaultdict(list)
        for annotation in content.get("annotations", []):
            annotations[text(annotation["image_id"])].append(annotation)
        names = _names(name, categories, {text(each["category_id"]) for some in annotations.values() for each in some})
        records: list[dict[str, Any]] = []
        boxes, corrupt, files = {}, [], dict[str, Any]()
        for image in content["images"]:
            if (first := files.setdefault(text(image["id"]), image.get("file_name"))) != image.get("file_name"):
                raise UserError(f"{name} gives {first} and {image['file_name']} one id. Give each image its own.")
            if image.get("corrupt"):
                corrupt.append(image["file_name"])
                continue
            for annotation in annotations.get(text(image["id"]), [{}]):
                category = text(annotation.get("category_id"))
                if box := _box(annotation, image, names.get(category, "")):
                    boxes[len(records)] = box
                fields = {**categories.get(category, {}), **annotation, **image, "category": names.get(category)}
                records.append({key: value for key, value in fields.items() if not isinstance(value, list | dict)})
    table = Table.of_records(name, records)
    table.roles, table.classes, table.boxes = {"path": "file_name", "label": "category"}, list(names.values()), boxes
    table.passed_over = {"corrupt": corrupt}
    return table


def _names(name: str, categories: dict[str, Any], used: set[str]) -> dict[str, str]:
    """By id, in the file's order. Two species that have one name stay two."""
    if categories and (absent := sorted(used - categories.keys())):
        raise UserError(f"{name} has annotations of category {absent[0]}, which its categories lack. Add it there.")
    names = {key: text(category.get("name", key)) for key, category in categories.items() if key in used}
    uses = Counter(names.values())
    return {key: f"{label} ({key})" if uses[label] > 1 else label for key, label in names.items()} or {
        key: key for key in sorted(used, key=lambda key: (len(key), key))
    }


def _box(annotation: dict[str, Any], image: dict[str, Any], label: str) -> Box | None:
    relative = annotation.get("bbox_relative")
    if not (corners := relative or annotation.get("bbox")):
        return None
    x, y, width, height = map(float, corners)
    confidence = None if annotation.get("score") is None else float(annotation["score"])
    # Boxes stay right for a reduced copy of the images if the file has the sizes that they were drawn at.
    across, down = (1.0, 1.0) if relative else (float(image.get("width") or 0), float(image.get("height") or 0))
    if across <= 0 or down <= 0:
        return Box(x, y, width, height, label, confidence, pixels=True)
    return Box(x / across, y / down, width / across, height / down, label, confidence)
