"""A dataset repository on the Hugging Face Hub, as a local folder where that loses nothing."""

import re
from contextlib import suppress
from pathlib import Path

import yaml

from mdlt_timm.data.shards.manifest import INDEX, MANIFEST
from mdlt_timm.errors import UserError

CARD = "README.md"
HUB_ID = re.compile(r"(hf-hub:|hf://datasets/)?(?P<id>(?P<user>\w[\w.-]*)/[\w.-]+)")
LOCAL_FILE = re.compile(r"\.(csv|tsv|txt|parquet|xlsx|jsonl?|zip|tar|t?gz)$")


def hub_id(sources: list[str]) -> str | None:
    """`user/repo`, unless it looks more like a mistyped path: those are not sent to the Hub."""
    match = HUB_ID.fullmatch(sources[0]) if len(sources) == 1 else None
    looks_local = match and (Path(match["user"]).exists() or LOCAL_FILE.search(match[0]))
    return match["id"] if match and (match[1] or not looks_local) else None


def selects_files(card: Path) -> bool:
    """Whether a dataset's card says which files make up its splits."""
    from huggingface_hub import metadata_load

    with suppress(OSError, ValueError, yaml.YAMLError):
        return bool((metadata_load(card) or {}).get("configs"))
    return False


def snapshot(repo: str, subset: str | None) -> Path | None:
    """Download a repository of shards, folders or archives. `datasets` would drop their domains.

    None says that the repository is one for `datasets`: its files are tables of images, or its card selects them.
    """
    from huggingface_hub import HfApi, hf_hub_download, snapshot_download

    if subset:
        return None
    try:
        files = set(HfApi().list_repo_files(repo, repo_type="dataset"))
    except Exception:  # `datasets` may have it in its cache, and else says what is wrong
        return None
    try:
        if not {MANIFEST, INDEX} <= files:
            if any(file.endswith((".parquet", ".arrow")) and "metadata." not in file for file in files):
                return None
            if CARD in files and selects_files(Path(hf_hub_download(repo, CARD, repo_type="dataset"))):
                return None
        return Path(snapshot_download(repo, repo_type="dataset"))
    except Exception as error:  # the Hub, the network and the disk raise their own
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
        raise UserError(
            f"cannot download {repo} from the Hugging Face Hub: {reason}. Run the same command again to continue; "
            "a private or gated dataset needs `hf auth login`."
        ) from None
