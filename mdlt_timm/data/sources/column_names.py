"""What tables usually call their columns."""

import re
from collections.abc import Mapping

from mdlt_timm.data.sources.base import name_key

# The usual names of each role's column, the most telling first.
USUAL = {
    "path": (
        *("path", "image_path", "img_path", "file_path", "file_name", "file", "image", "img"),
        *("image_name", "img_name", "relative_path"),
    ),
    "label": (
        *("class_name", "label_name", "label", "class", "category", "target", "labels", "cls", "category_name"),
        *("species", "common_name", "scientific_name", "diagnosis", "dx", "finding_labels"),
        *("category_id", "class_id", "label_id", "y"),
    ),
    "domain": (
        *("domain", "env", "environment", "domain_name"),
        *(place + end for place in ("location", "site", "hospital", "station") for end in ("", "_name", "_id")),
        *("placename", "deployment_id", "deployment", "center", "centre", "center_id", "centre_id", "institution"),
    ),
    "split": ("split", "set", "subset", "partition"),
    "group": (
        *(who + end for who in ("patient", "subject", "participant") for end in ("_id", "", "_no", "_number")),
        *(
            "patient_name",
            "case_id",
            "lesion_id",
            "study_id",
            "study_instance_uid",
            "exam_id",
            "specimen_id",
            "slide_id",
        ),
        *(
            "wsi_id",
            "seq_id",
            "sequence_id",
            "event_id",
            "capture_event_id",
            "capture_id",
            "burst_id",
            "video_id",
            "clip_id",
        ),
    ),
}
IDS = ("image_id", "img_id", "isic_id", "id_code", "id")  # paths without an extension, if nothing better is there
FOLDERS = ("relative_path", "folder", "directory", "dir", "subfolder", "folder_name", "folder_path")
FREE_TEXT = {"note", "notes", "comment", "comments", "remarks", "tags", "description"}  # as a word of a name
RANKS = ("genus", "family", "order", "class")
# The `column_key` of a column of true and false that says which images are in a split.
SWITCH = re.compile(
    r"(?P<verb>is|in|for)?(?P<split>train(ing)?|val(id|idation)?|test(ing)?|holdout)(?P<noun>set|data|image|img)?"
)


def column_key(name: str) -> str:
    """`Patient ID`, `patientID` and `patient_id` are one."""
    return re.sub(r"[\W_]+", "", name_key(name).lower())


_KNOWN = {role: set(map(column_key, names)) for role, names in USUAL.items()}
_KNOWN["path"] |= set(map(column_key, IDS))


def is_known(column: str, named: Mapping[str, str], *roles: str) -> bool:
    """Whether a header's cell names the column of one of `roles`, or of any role."""
    key = column_key(column)
    return bool(key) and any(
        key in _KNOWN[role] or (not key.isdigit() and key in map(column_key, [given, *given.split("+")]))
        for role in roles or USUAL
        for given in [named.get(role, "")]
    )
