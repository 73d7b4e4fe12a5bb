"""`evaluate`: an exported model on shards."""

from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from mdlt_timm.config.schema import Augment, Data, Runtime
from mdlt_timm.data.loading.subset import Subset
from mdlt_timm.data.shards.manifest import SPLITS, Split
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.data.sources.base import name_key
from mdlt_timm.errors import UserError, listing, unknown
from mdlt_timm.evaluation.scoring import score
from mdlt_timm.models.export import Exported, load_exported
from mdlt_timm.models.extractor import FeatureExtractor, Network
from mdlt_timm.models.head import classify
from mdlt_timm.runtime.distributed import Distributed
from mdlt_timm.runtime.faults import explained


def evaluate(
    model: str | Path,
    data: str | Path,
    *,
    split: Split = "test",
    precision: str | None = None,
    runtime: Runtime | None = None,
) -> dict[str, Any]:
    """Accuracy by domain and by shot. On the data that it was trained on, the model's own held-out domains apply."""
    if split not in SPLITS:
        raise unknown("split", split, SPLITS)
    runtime = runtime or Runtime()
    shards = Shards(str(data), runtime.cache_dir, runtime.cache_gb)
    with explained(), Distributed(precision) as distributed:
        exported = load_exported(str(model))
        about, classes = exported.about, shards.manifest.classes
        order = _positions(classes, exported.classes)
        if foreign := [name for name, position in zip(classes, order, strict=True) if position < 0]:
            raise UserError(
                f"the model has no class {listing(map(repr, foreign))}; its classes are {listing(exported.classes)}. "
                "Give data with the model's class names."
            )
        seen = about.get("data_fingerprint") == shards.manifest.fingerprint
        held_out = [shards.manifest.domains[number] for number in about["held_out"]] if seen else []
        settings = Data.model_validate({**about.get("view", {}), "holdout": held_out})
        subset = Subset(shards, settings if seen else Data(), about.get("seed", 0))
        subset.require(split)
        if seen and split == "val" and about.get("learnt_from_val"):
            distributed.say(
                "This model was fitted to these images. Its run's results.json has a cross-validated score."
            )
        counts = subset.counts if seen else _training_counts(exported, subset, order)
        # The data's classes first, so that labels index the logits; predicting any other class is an error.
        head = {name: t[order + sorted({*range(len(t))} - {*order})] for name, t in exported.head.items()}
        network = Network(exported.backbone, distributed, Augment(), trains=False)
        with closing(FeatureExtractor(network, shards, runtime)) as extractor:
            rows = getattr(subset, split)
            logits = classify(head, extractor.features(split, rows), shards.domain[rows])
            return score(logits, shards, rows, counts, settings.shots).metrics


def _positions(names: list[str], known: list[str]) -> list[int]:
    """Where each name is among `known`, or -1. Spellings count as one where `prepare` would join them."""
    positions = {name_key(name): number for number, name in enumerate(known)}
    return [positions.get(name_key(name), -1) for name in names]


def _training_counts(exported: Exported, subset: Subset, classes: list[int]) -> np.ndarray:
    """How many images of each of this data's pairs the model was trained on, if it says; else the data's own N."""
    if not exported.about.get("domains"):
        return subset.counts
    counts = np.array([*exported.about["train_counts"], [0] * len(exported.classes)])  # the last, for unseen domains
    return counts[np.ix_(_positions(subset.shards.manifest.domains, exported.about["domains"]), classes)]
