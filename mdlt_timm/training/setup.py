"""Before any long work: open the data, resolve the configuration, refuse what cannot work, and build the model."""

import io
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, redirect_stderr
from functools import partial
from itertools import starmap
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from timm.layers import PatchEmbed

from mdlt_timm.config.compatibility import check_processes
from mdlt_timm.config.resolve import Resolved, updated
from mdlt_timm.config.schema import DEMO_DATA, Config
from mdlt_timm.data.demo import prepare_demo
from mdlt_timm.data.loading.loader import Decoder, Request
from mdlt_timm.data.loading.sampler import BatchSampler
from mdlt_timm.data.loading.subset import Overlap, Subset
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.data.sources.base import position_of
from mdlt_timm.errors import UserError, listing
from mdlt_timm.evaluation import leaks
from mdlt_timm.models.backbone import Backbone
from mdlt_timm.models.extractor import FeatureExtractor, Network
from mdlt_timm.models.feature_cache import FeatureCache
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.runtime import rng
from mdlt_timm.runtime.distributed import Distributed
from mdlt_timm.runtime.faults import Signals
from mdlt_timm.training import checkpoints, resume
from mdlt_timm.training.engine import reseed
from mdlt_timm.training.logger import Logger
from mdlt_timm.training.optimizers import check_optimizer
from mdlt_timm.training.planning.memory import Footprint, plan_memory
from mdlt_timm.training.planning.plan import Plan, Planner
from mdlt_timm.training.state import Tensors, TrainState

STATISTICS_PIXELS = 64 * 224 * 224


def open_data(stack: ExitStack, config: Config, distributed: Distributed) -> Shards:
    location, runtime = config.data.location, config.runtime
    if location is None:
        raise UserError("no data was given. Add --data SHARDS, a folder made by `mdlt prepare` or its URL.")
    if location == DEMO_DATA:  # each process draws its own copy, which takes a second
        location = stack.enter_context(TemporaryDirectory())
        with redirect_stderr(sys.stderr if distributed.is_main else io.StringIO()):
            prepare_demo(Path(location))
    return Shards(location, runtime.cache_dir, runtime.cache_gb)


def check_reachable(subset: Subset) -> None:
    """Find a remote shard that is missing now, above all one that only the test would read."""
    shards = subset.shards
    shards.store.check_reachable(shards.manifest.shards[number] for number in np.unique(shards.shard[subset.test]))


def resolve_for(
    config: Config, shards: Shards, distributed: Distributed, started: float, *, estimate: bool = False
) -> tuple[Resolved, Subset, Plan]:
    """The configuration for this data, backbone and device, the images that it takes, and how it was chosen."""
    manifest, model = shards.manifest, config.model
    holdout = sorted({manifest.domains[position_of("domain", name, manifest.domains)] for name in config.data.holdout})
    config = updated(config, {"data.holdout": holdout, "precision": distributed.precision})
    if not config.batch_images or "batch_size" in config.model_fields_set:
        check_processes(config, distributed.count)
    subset = Subset(shards, config.data, config.seed)
    subset.require("train", "val", "test")
    if len(manifest.classes) < 2:
        raise UserError(
            f"the data has one class, {manifest.classes[0]!r}. Prepare folders of <domain>/<class>/<image>."
        )
    subset.require_size(model.image_size or 0, "Lower --image-size")
    for stage in config.stages.values():
        check_optimizer(stage.optimizer)
        if model.compile == "graphs" and "update" in stage.chosen():
            raise UserError(
                f"{stage.update.name} holds gradients across forward passes, which a CUDA graph would overwrite. "
                "Set model.compile to kernels."
            )
    subset.val, subset.test, subset.overlap = distributed.on_main(lambda: _without_leaks(config, subset))
    planner = Planner(config, subset, distributed, started)
    planner.plan = distributed.on_main(lambda: planner.run(estimate=estimate))  # one clock, so that all plan alike
    return planner.resolved(), subset, planner.plan


def learnt_from(config: Config, subset: Subset) -> pa.Table:
    val = any(stage.fit and stage.learns_from_val for stage in config.running().values())
    return leaks.learnt_from(subset, val=val, start=config.model.name if config.model.pretrained else "")


def _without_leaks(config: Config, subset: Subset) -> tuple[np.ndarray, np.ndarray, dict[str, Overlap]]:
    screened = partial(
        leaks.screened, subset, keep=config.data.keep_overlap, how_to_keep="--set data.keep_overlap=true"
    )
    test, in_test = screened("test", learnt_from(config, subset))
    val, in_val = screened("val", leaks.learnt_from(subset, val=False))
    return val, test, {"val": in_val, "test": in_test}


def start(
    stack: ExitStack,
    folder: RunFolder,
    config: Resolved,
    subset: Subset,
    distributed: Distributed,
    signals: Signals,
    origin: dict[str, Any],
) -> TrainState:
    """The run as its newest checkpoint left it, or as `init` lends it, or at its beginning."""
    shards, store = subset.shards, stack.enter_context(closing(checkpoints.Checkpoints(folder.checkpoints)))
    newest = distributed.on_main(store.newest)
    saved = checkpoints.load(newest) if newest else borrowed_model(config, shards) if config.init else {}
    network = build_network(config, subset, distributed, saved.get("backbone") if newest else None)
    extractor = stack.enter_context(closing(FeatureExtractor(network, shards, config.runtime, signals)))
    distributed.on_main(lambda: resume.begin(folder, config, shards, distributed, origin))
    logger = Logger(folder, saved.get("records", []), distributed.is_main)
    state = TrainState(config, subset, extractor, distributed, store, logger, signals)
    if distributed.is_main:
        stack.callback(resume.record_time, folder, logger.seconds)
    if saved:
        state.restore(saved)
    elif config.model.pretrained and config.runtime.feature_cache:
        shaping = {**config.model.model_dump(mode="json", exclude={"compile"}), "precision": config.precision}
        state.cache = FeatureCache(extractor, shaping, config.runtime.cache_dir)
    domains = len(subset.training_domains)
    sizes = f"{len(subset.train)} training images in {domains} domain{'s' * (domains > 1)}"
    hardware = f"{distributed.count} × {distributed.device.type}, {distributed.precision}"
    distributed.say(f"{config.name}: {config.model.name} at {config.model.image_size} px, {sizes}, {hardware}")
    for line in filter(None, starmap(leaks.notice, subset.overlap.items())):
        distributed.say(line)
    for doubt in doubts(config, network.backbone):
        distributed.say(f"Warning: {doubt}")
    if newest:
        stage = min(len(state.finished) + 1, len(config.running()))
        step = f" at step {state.interrupted['place']['step']}" if state.interrupted else ""
        distributed.say(f"continuing from {newest.name}, in stage {stage}{step}")
    return state


def build_network(config: Resolved, subset: Subset, distributed: Distributed, saved: Tensors | None = None) -> Network:
    """`saved` is the backbone in the checkpoint that the run continues from."""
    classes = len(subset.shards.manifest.classes)
    reseed(distributed.device, config.seed, "backbone")
    backbone = Backbone.from_settings(config.model, classes)
    backbone.plain(torch.randn(classes, backbone.width), torch.randn(classes))  # learn now if it cannot be exported
    if saved:
        backbone.continue_from(saved)
    if config.runtime.activation_checkpointing:
        backbone.checkpoint_activations()
    if any(stage.trains == "all" for stage in config.running().values()):
        backbone.piece = plan_memory(config, subset, Footprint.of(backbone), distributed)[1]
    if backbone.piece:
        distributed.say(f"A batch doesn't fit into memory, so the backbone takes it in pieces of {backbone.piece}.")
    network = Network(backbone, distributed, config.augment, trains=True)
    if not config.model.pretrained and backbone.batchnorms():
        backbone.measure_statistics(_sample(config, subset, network))
    if config.model.compile != "none":
        backbone.compile_training(graphs=config.model.compile == "graphs")
    return network


def doubts(config: Config, backbone: Backbone) -> Iterator[str]:
    """Settings that work, and are seldom what was meant."""
    name, first = next(iter(config.running().items()))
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
    rows = BatchSampler(subset.shards, subset.train, key=key, batch_size=each, domains_per_batch=8)(0).ravel()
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
    shaping = ("seed", "batch_size", "domains_per_batch", "select_on", "data", "model", "augment")
    if changed := resume.differences(source, config, shaping):
        raise UserError(
            f"{source.path} was trained otherwise: {listing(changed, 3)}. Leave those settings as it had them."
        )
    return checkpoints.load(source.existing(source.stage_model(config.init.stage)))
