"""Before any long work: complete the configuration from the data and the backbone, and refuse what cannot work."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from timm.layers import PatchEmbed

from mdlt_timm.config.resolve import follow_data
from mdlt_timm.config.schema import Config
from mdlt_timm.data.loading.loader import Decoder, Request
from mdlt_timm.data.loading.sampler import BatchSampler
from mdlt_timm.data.loading.subset import Subset
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.errors import UserError, listing
from mdlt_timm.models.backbone import Backbone, describe
from mdlt_timm.models.extractor import Network
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.runtime import rng
from mdlt_timm.runtime.distributed import Distributed
from mdlt_timm.training import checkpoints
from mdlt_timm.training.engine import reseed
from mdlt_timm.training.optimizers import check_optimizer
from mdlt_timm.training.resume import differences

LARGEST_DEFAULT_SIZE = 224  # DINOv2's own 518 would cost five times as much
STATISTICS_PIXELS = 64 * 224 * 224


def complete(config: Config, shards: Shards, distributed: Distributed) -> Subset:
    subset = Subset(shards, config.data, config.seed)
    subset.require("train", "val", "test")
    manifest, model = shards.manifest, config.model
    if len(manifest.classes) < 2:
        raise UserError(
            f"the data has one class, {manifest.classes[0]!r}. Prepare folders of <domain>/<class>/<image>."
        )
    config.data.holdout = sorted(set(config.data.holdout))
    config.precision = distributed.precision  # type: ignore[assignment]
    native = describe(model.name)["input_size"][-1]
    model.image_size = model.image_size or (native if native <= 256 else LARGEST_DEFAULT_SIZE)
    if manifest.reduced and model.image_size > manifest.size:
        raise UserError(
            f"images were reduced to {manifest.size} pixels, and would have to be blown up to {model.image_size}. "
            f"Lower --image-size, or prepare the data again with --size {model.image_size}."
        )
    for stage in config.stages.values():
        check_optimizer(stage.optimizer)
        if model.compile == "graphs" and stage.update.name != "plain":
            raise UserError(
                f"{stage.update.name} holds gradients across forward passes, which a CUDA graph would overwrite. "
                "Set model.compile to kernels."
            )
    follow_data(config, subset.counts.sum(1)[subset.training_domains].tolist(), len(subset.val))
    return subset


def build_network(config: Config, subset: Subset, distributed: Distributed) -> Network:
    classes = len(subset.shards.manifest.classes)
    reseed(distributed.device, config.seed, "backbone")
    backbone = Backbone.from_settings(config.model, classes)
    backbone.plain(torch.randn(classes, backbone.width), torch.randn(classes))  # learn now if it cannot be exported
    if config.runtime.activation_checkpointing:
        backbone.checkpoint_activations()
    network = Network(backbone, distributed, config.augment, trains=True)
    if not config.model.pretrained and backbone.batchnorms():
        backbone.measure_statistics(_sample(config, subset, network))
    if config.model.compile != "none":
        backbone.compile_training(graphs=config.model.compile == "graphs")
    return network


def doubts(config: Config, backbone: Backbone) -> Iterator[str]:
    """Settings that work, and are seldom what was meant."""
    name, first = next(iter(config.stages.items()))
    if first.trains == "head" and not config.model.pretrained:
        yield f"stage {name} fits a classifier to random features. Leave out --no-pretrained, or use another recipe."
    embedding, size = getattr(backbone.model, "patch_embed", None), backbone.image_size
    if isinstance(embedding, PatchEmbed) and not embedding.dynamic_img_pad:
        patch = embedding.patch_size[0]
        if rest := size % patch:
            yield (
                f"the model reads patches of {patch} pixels, so it ignores the last {rest} rows and columns of each "
                f"image. --image-size {size - rest} or {size - rest + patch} uses them all."
            )


def _sample(config: Config, subset: Subset, network: Network) -> torch.Tensor:
    """One large training batch, the same on every process."""
    size, key = network.backbone.image_size, rng.key(config.seed, "statistics")
    each = max(2, min(256, STATISTICS_PIXELS // size**2) // min(8, len(subset.training_domains)))
    rows = BatchSampler(subset.shards, subset.train, key=key, batch_size=each, domains_per_batch=8, balanced=False)(
        0
    ).ravel()
    keys = rng.derive(key, np.arange(len(rows)))
    return network.input(Decoder(subset.shards, size, config.augment)(Request(rows, keys)), keys)


def borrowed_model(config: Config, shards: Shards) -> dict[str, Any]:
    """The model that `init` names. Its stages are reported as this run's, so all that shaped them must be the same."""
    assert config.init
    source = RunFolder(Path(config.init.run))
    if source.record()["data_fingerprint"] != shards.manifest.fingerprint:
        raise UserError(
            f"{source.path} was trained on other data. To start from its weights, use --model local-dir:{source.model}."
        )
    shaping = ("seed", "batch_size", "domains_per_batch", "data", "model", "augment")
    if changed := differences(source, config, shards, shaping):
        raise UserError(
            f"{source.path} was trained otherwise: {listing(changed, 3)}. Leave those settings as it had them."
        )
    return checkpoints.load(source.existing(source.stage_model(config.init.stage)))
