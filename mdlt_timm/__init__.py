"""Fine-tune timm classifiers on multi-domain, long-tailed data."""

import time
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mdlt_timm.data.prepare import prepare
    from mdlt_timm.inference.evaluate import evaluate
    from mdlt_timm.inference.predict import predict
    from mdlt_timm.methods.boda import BoDALoss
    from mdlt_timm.methods.smdg import SMDGLoss

__all__ = ["BoDALoss", "SMDGLoss", "evaluate", "predict", "prepare", "train"]

# Imported on first use, so that `mdlt --help` doesn't wait for torch.
_HOMES = {
    "BoDALoss": "methods.boda",
    "SMDGLoss": "methods.smdg",
    "evaluate": "inference.evaluate",
    "predict": "inference.predict",
    "prepare": "data.prepare",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def train(
    *recipes: str | Path,
    out: str | Path | None = None,
    data: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    dry_run: bool = False,
) -> dict[str, Any]:
    """What `mdlt train` does; `settings` maps dotted keys to values, as `--set` does.

    Returns results.json or, from a dry run, what `--dry-run --json` prints.
    """
    from mdlt_timm.config.merge import gather
    from mdlt_timm.errors import UserError

    started = time.perf_counter()
    located = {} if data is None else {"data.location": str(data)}
    layers = gather([str(recipe) for recipe in recipes], {**(settings or {}), **located})
    folder = None if out is None else Path(out).expanduser()
    if dry_run:
        return import_module("mdlt_timm.training.dry_run").dry_run(layers, folder, started)
    if folder is None:
        raise UserError("a run needs a folder. Add --out RUN, or --dry-run to see the merged recipe.")
    return import_module("mdlt_timm.pipeline").run(layers, folder, started)
