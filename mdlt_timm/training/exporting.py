"""A run's model/ folder: written when the run ends, and again if it is lost."""

import shutil
from typing import Any

from mdlt_timm.config.resolve import Resolved
from mdlt_timm.data.loading.subset import Subset
from mdlt_timm.errors import UserError
from mdlt_timm.models.backbone import Backbone
from mdlt_timm.models.export import export, is_whole
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.runtime.progress import say
from mdlt_timm.training import checkpoints
from mdlt_timm.training.state import Tensors


def write_model(
    folder: RunFolder, config: Resolved, subset: Subset, backbone: Backbone, head: Tensors, stages: list[dict[str, Any]]
) -> None:
    data, manifest = config.data, subset.shards.manifest
    about = {
        "classes": manifest.classes,
        "domains": manifest.domains,
        "train_counts": subset.counts.tolist(),
        "crops": manifest.crops,
        "value_range": manifest.value_range,
        # With these, `evaluate` on the same data takes the same images as the run did.
        "data_fingerprint": manifest.fingerprint,
        "seed": config.seed,
        "learnt_from_val": any(stage.get("learnt_from_val") for stage in stages),
        "view": data.model_dump(exclude={"location", "holdout"}),
        "held_out": [manifest.domains.index(name) for name in data.holdout],
    }
    export(backbone, head, folder.model, about)
    for file in folder.model.rglob("*.safetensors"):  # written for their owner alone, whatever the umask
        shutil.copymode(folder.config_file, file)


def restore_model(folder: RunFolder, config: Resolved, subset: Subset) -> None:
    """Export a finished run's model again if it is gone or cut. Its results stay as they are."""
    if is_whole(folder.model):
        return
    selected = folder.stage_model(list(config.running())[-1])
    if not selected.is_file():
        raise UserError(
            f"{folder.model} is missing or damaged, and {selected} is gone too. Restore one, or train into a new --out."
        )
    saved = checkpoints.load(selected)
    backbone = Backbone.from_settings(config.model.model_copy(update={"pretrained": False}), subset.counts.shape[1])
    backbone.load_state_dict(saved["backbone"])
    write_model(folder, config, subset, backbone, saved["head"], saved["finished"])
    say(f"{folder.model} was missing or damaged, and is exported again.")
