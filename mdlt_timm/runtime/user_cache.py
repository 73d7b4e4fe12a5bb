"""Where fetched data is kept."""

import os
from pathlib import Path

import platformdirs


def user_cache(purpose: str, chosen: str | Path | None = None) -> Path:
    """A folder of our own under the chosen one, else under `MDLT_CACHE`, else in the user's cache folder."""
    root = chosen or os.environ.get("MDLT_CACHE") or platformdirs.user_cache_path("mdlt-timm")
    return Path(root).expanduser().resolve() / purpose
