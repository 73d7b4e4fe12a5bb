"""A run's configuration as it may leave the machine."""

import re
from typing import Any

from mdlt_timm.config.schema import DEMO_DATA
from mdlt_timm.runs.folder import RunFolder

LOCAL_BASE = "local-dir:base-model"
# These arguments of timm.create_model say where the first weights lie, which a checkpoint replaces.
WEIGHT_SOURCES = ("checkpoint_path", "cache_dir", "pretrained_cfg_overlay")
# The folders of an absolute path: at the start, after a prefix such as local-dir:, or in a printed list.
FOLDERS = re.compile(r"(?:^|(?<=:)(?!//))/.*/(?=[^/])|(?<=['\"])/[^'\"]*/(?=[^/'\"])")


def portable_config(folder: RunFolder) -> dict[str, Any]:
    """Without the places of the data, a borrowed run and a local base model. Even a URL may hold a secret."""
    config = folder.config()
    data, model = config["data"], config["model"]
    if data["location"] != DEMO_DATA:
        data["location"] = None
    if model["name"].startswith("local-dir:"):
        model["name"] = LOCAL_BASE
    overlay = {key: value for key, value in model["args"].get("pretrained_cfg_overlay", {}).items() if key != "file"}
    model["args"] = {key: value for key, value in model["args"].items() if key not in WEIGHT_SOURCES}
    if overlay:
        model["args"]["pretrained_cfg_overlay"] = overlay
    return {**config, "init": None}


def without_folders(value: Any) -> str:
    """A setting or a file's path as text, with only the last part of any absolute path in it."""
    return FOLDERS.sub("…/", str(value))
