"""A dataset repository on the Hugging Face Hub, as a local folder where that loses nothing."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from mdlt_timm.data.shards.manifest import INDEX, MANIFEST
from mdlt_timm.data.sources.split_names import announced
from mdlt_timm.errors import UserError

CARD = "README.md"
HUB_ID = re.compile(r"(hf-hub:|hf://datasets/)?(?P<id>(?P<user>\w[\w.-]*)/[\w.-]+)")
LOCAL_FILE = re.compile(r"\.(csv|tsv|txt|parquet|xlsx|jsonl?|zip|tar|t?gz)$")


def hub_id(sources: list[str]) -> str | None:
    """`user/repo`, unless it looks more like a mistyped path: those are not sent to the Hub."""
    match = HUB_ID.fullmatch(sources[0]) if len(sources) == 1 else None
    looks_local = match and (Path(match["user"]).exists() or LOCAL_FILE.search(match[0]))
    return match["id"] if match and (match[1] or not looks_local) else None


def configurations(card: Path) -> list[Any]:
    """What a dataset's card says of the files that make up its splits."""
    from huggingface_hub import metadata_load

    with suppress(OSError, ValueError, TypeError, yaml.YAMLError):
        return list((metadata_load(card) or {}).get("configs") or [])
    return []


def _patterns(configured: list[Any]) -> list[str] | None:
    """The files of a card's one configuration, if their paths say as much of their splits as the card does."""
    with suppress(ValueError, TypeError, KeyError, AttributeError):
        [files] = [each["data_files"] for each in configured]
        parts = [{"split": "train", "path": files}] if isinstance(files, str) else files
        paths = [
            (part["split"], path)
            for part in parts
            for path in ([part["path"]] if isinstance(part["path"], str) else part["path"])
        ]
        lone = {split for split, _ in paths} == {"train"}
        if lone or all(announced(split) and announced(split) == announced(path) for split, path in paths):
            return [path.replace("**/", "*") for _, path in paths] + ["*metadata.*"]
    return None


def snapshot(repo: str, subset: str | None) -> Path | None:
    """Download a repository of shards, folders or archives. `datasets` would drop their domains.

    None leaves the repository to `datasets`: its files are tables of images, or only its card tells its splits.
    """
    from huggingface_hub import HfApi, hf_hub_download, snapshot_download

    if subset:
        return None
    try:
        files = set(HfApi().list_repo_files(repo, repo_type="dataset"))
    except Exception:  # `datasets` may have it in its cache, and else says what is wrong
        return None
    patterns = None
    try:
        if not {MANIFEST, INDEX} <= files:
            if any(file.endswith((".parquet", ".arrow")) and "metadata." not in file for file in files):
                return None
            configured = configurations(Path(hf_hub_download(repo, CARD, repo_type="dataset"))) if CARD in files else []
            if configured and not (patterns := _patterns(configured)):
                return None
        return Path(snapshot_download(repo, repo_type="dataset", allow_patterns=patterns))
    except Exception as error:  # the Hub, the network and the disk raise their own
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
        raise UserError(
            f"cannot download {repo} from the Hugging Face Hub: {reason}. Run the same command again to continue; "
            "a private or gated dataset needs `hf auth login`."
        ) from None
