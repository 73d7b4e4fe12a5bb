"""The exported model: a plain timm folder, plus `mdlt.json` with what scoring it by shot needs."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from timm.data import resolve_model_data_config
from timm.models import save_for_hf
from torch import Tensor

from mdlt_timm.errors import UserError
from mdlt_timm.models.backbone import Backbone, blamed_on, create
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.runtime.files import check_format, write_json

FORMAT_VERSION = 1
ABOUT = "mdlt.json"
# A head that reads its domain's mean is more than timm can express. Such a model lies one folder down, so that timm
# finds nothing to load by mistake.
INNER, CONTEXT = "without-context", "context.safetensors"


def export(backbone: Backbone, head: dict[str, Tensor], folder: Path, about: dict[str, Any]) -> None:
    plain = folder / INNER if "context" in head else folder
    size = backbone.image_size
    save_for_hf(
        backbone.plain(head["weight"], head["bias"]),
        plain,
        safe_serialization=True,
        model_config={"label_names": about["classes"]},
        data_config={
            "input_size": (3, size, size),
            "crop_pct": 1.0,
            "crop_mode": "squash",
            "interpolation": "bilinear",
            "mean": backbone.mean,
            "std": backbone.deviation,
        },
    )
    config = json.loads((plain / "config.json").read_bytes())
    config.get("model_args", {}).pop("num_classes", None)  # transformers passes it itself, and fails on two
    write_json(plain / "config.json", config)
    if "context" in head:
        save_file({"context": head["context"].cpu().contiguous()}, folder / CONTEXT)
    write_json(folder / ABOUT, {"format_version": FORMAT_VERSION, **about})


def is_whole(folder: Path) -> bool:
    """Whether each file of an export is there, and not cut short."""
    inner = (folder / INNER).is_dir() or (folder / CONTEXT).exists()
    plain = folder / INNER if inner else folder
    try:
        for file in (folder / ABOUT, plain / "config.json"):
            json.loads(file.read_bytes())
        for file in (plain / "model.safetensors", *[folder / CONTEXT] * inner):
            safe_open(file, "pt")
    except (OSError, ValueError, SafetensorError):
        return False
    return True


@dataclass(frozen=True)
class Exported:
    backbone: Backbone
    head: dict[str, Tensor]  # folded, on the backbone's output
    classes: list[str]
    about: dict[str, Any]  # empty for a timm model from elsewhere
    folder: Path


def locate(model: str) -> Path:
    """The folder of a run's model, an exported folder or `hf-hub:USER/REPO`."""
    if model.startswith("hf-hub:"):
        repository, _, revision = model.removeprefix("hf-hub:").partition("@")
        wanted = ["config.json", "model.safetensors", ABOUT, CONTEXT, f"{INNER}/*"]
        with blamed_on(model, "Check the name and, for a private repository, `hf auth login`."):
            return Path(snapshot_download(repository, revision=revision or None, allow_patterns=wanted))
    folder = Path(model.removeprefix("local-dir:")).expanduser()
    run = RunFolder(folder)
    if run.config_file.is_file():
        run.existing(run.results_file)
        if not is_whole(run.model):
            raise UserError(f"{run.model} is missing or damaged. Run its `mdlt train` command again to export it anew.")
        return run.model
    return folder


def load_exported(model: str) -> Exported:
    folder = locate(model)
    plain = folder / INNER if (folder / CONTEXT).is_file() else folder
    if not ((plain / "config.json").is_file() and (plain / "model.safetensors").is_file()):
        raise UserError(f"{model} holds no model. Give a run folder, its model/ folder, or hf-hub:USER/REPO.")
    with blamed_on(model, "Copy it again."):
        about = json.loads((folder / ABOUT).read_bytes()) if (folder / ABOUT).is_file() else {}
        check_format(model, about.get("format_version", FORMAT_VERSION), FORMAT_VERSION)
        network = create(f"local-dir:{plain}", pretrained=True)
        context = load_file(folder / CONTEXT) if plain != folder else {}
    classes = network.pretrained_cfg.get("label_names")
    if not isinstance(classes, list):
        raise UserError(f"{model} does not name its classes (label_names in config.json). Give a model made by mdlt.")
    backbone = Backbone(network, resolve_model_data_config(network)["input_size"][-1])
    return Exported(backbone, {**backbone.own_head(), **context}, classes, about, folder)
