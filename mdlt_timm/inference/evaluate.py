"""`evaluate`: an exported model on shards."""

import math
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from mdlt_timm.config.schema import Augment, Data, Runtime
from mdlt_timm.data.loading.subset import Overlap, Subset
from mdlt_timm.data.shards.manifest import OWN_RANGES, SPLITS, Manifest, Split
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.data.sources.base import name_key
from mdlt_timm.errors import UserError, listing, unknown
from mdlt_timm.evaluation import leaks
from mdlt_timm.evaluation.scoring import score
from mdlt_timm.models.export import Exported, load_exported
from mdlt_timm.models.extractor import FeatureExtractor, Network
from mdlt_timm.models.head import logits_in_pieces
from mdlt_timm.runtime.distributed import Distributed
from mdlt_timm.runtime.faults import explained
from mdlt_timm.runtime.progress import say


def evaluate(
    model: str | Path,
    data: str | Path,
    *,
    split: Split = "test",
    keep_overlap: bool = False,
    precision: str | None = None,
    runtime: Runtime | None = None,
) -> dict[str, Any]:
    """The metrics of the images whose class the model knows, and that did not leak from its training.

    On the data that it was trained on, the model's own held-out domains apply.
    """
    if split not in SPLITS:
        raise unknown("split", split, SPLITS)
    runtime = runtime or Runtime()
    shards = Shards(str(data), runtime.cache_dir, runtime.cache_gb)
    with explained(), Distributed(precision) as distributed:
        exported = load_exported(str(model))
        about, manifest = exported.about, shards.manifest
        seen = about.get("data_fingerprint") == manifest.fingerprint
        held_out = [manifest.domains[number] for number in about["held_out"]] if seen else []
        settings = Data.model_validate({**about.get("view", {}), "holdout": held_out})
        subset = Subset(shards, settings if seen else Data(), about.get("seed", 0))
        subset.require(split)
        subset.require_size(exported.backbone.image_size)
        _check_pixels(about, manifest)
        order = _positions(manifest.classes, exported.classes)
        keep = keep_overlap or (seen and settings.keep_overlap)
        rows, overlap = distributed.on_main(lambda: _without_leaks(exported, subset, split, seen=seen, keep=keep))
        rows, foreign = _of_known_classes(shards, rows, order, exported.classes)

        # The data's classes first, so that labels index the logits; predicting any other class is an error.
        order += sorted({*range(len(exported.classes))} - {*order})
        names = manifest.classes + [exported.classes[number] for number in order[len(manifest.classes) :]]
        head = {name: tensor[order] for name, tensor in exported.head.items()}
        head["bias"][[at for at, number in enumerate(order) if number < 0]] = -math.inf
        counts = subset.counts if seen else _training_counts(exported, subset, order)
        network = Network(exported.backbone, distributed, Augment(), trains=False)
        with closing(FeatureExtractor(network, shards, runtime)) as extractor:
            logits = logits_in_pieces(head, extractor.features(split, rows), shards.domain[rows])
            metrics = score(logits, shards, rows, counts, settings.shots, names, _commonest(exported, order)).metrics
        return metrics | {"overlap": overlap} | ({"unknown_classes": foreign} if foreign else {})


def _check_pixels(about: dict[str, Any], manifest: Manifest) -> None:
    if about.get("crops") and not manifest.crops:
        raise UserError("the model reads a detector's crops, and these are whole frames. Prepare them with --boxes.")
    ours, theirs = about.get("value_range"), manifest.value_range
    scaled = f"from {theirs[0]:g} to {theirs[1]:g}" if theirs else "each by its own values"
    if ours and (tuple(ours) != tuple(theirs) if theirs else OWN_RANGES in manifest.notes):
        raise UserError(
            f"the model's images were scaled from {ours[0]:g} to {ours[1]:g}, and these {scaled}. "
            f"Prepare them again with --value-range {ours[0]} {ours[1]}."
        )
    if theirs and not ours:
        say(
            f"Warning: these images were scaled {scaled}, and the model has no such range. "
            "`predict` scales each by its own values, as `prepare --value-range each` does."
        )


def _without_leaks(
    exported: Exported, subset: Subset, split: Split, *, seen: bool, keep: bool
) -> tuple[np.ndarray, Overlap | None]:
    from_val = bool(exported.about.get("learnt_from_val"))
    known = leaks.recorded(exported.folder)
    if seen and (known is None or (split == "val" and not from_val)):
        known = leaks.learnt_from(subset, val=from_val)
    if known is None:
        say("Copies of training images cannot be found without the model's run folder, so any are in the score.")
        return getattr(subset, split), None
    if seen and split == "val" and from_val:
        say("This model was fitted to these images. Its run's results.json has a cross-validated score.")
    asked_for = seen and (split == "train" or (split == "val" and from_val))
    rows, found = leaks.screened(subset, split, known, keep=keep or asked_for, how_to_keep="--keep-overlap")
    if line := leaks.notice(split, found):
        say(line)
    return rows, found


def _of_known_classes(
    shards: Shards, rows: np.ndarray, order: list[int], known: list[str]
) -> tuple[np.ndarray, dict[str, int]]:
    """Those rows, and the number of images of each other class."""
    is_known = np.array(order)[shards.label[rows]] >= 0
    labels, counts = np.unique(shards.label[rows[~is_known]], return_counts=True)
    foreign = {shards.manifest.classes[label]: count for label, count in zip(labels, counts.tolist(), strict=True)}
    if not is_known.any():
        raise UserError(
            f"the model has no class {listing(map(repr, foreign))}; its classes are {listing(known)}. "
            "Give data with the model's class names."
        )
    return rows[is_known], foreign


def _positions(names: list[str], known: list[str]) -> list[int]:
    """Where each name is among `known`, or -1. Spellings count as one where `prepare` would join them."""
    exact, given = {name: number for number, name in enumerate(known)}, set(names)
    # `AA` and `Aa` may be two classes.
    alike = {name_key(name): number for name, number in exact.items() if name not in given}
    return [exact[name] if name in exact else alike.pop(name_key(name), -1) for name in names]


def _commonest(exported: Exported, order: list[int]) -> int | None:
    """Of the model's training classes, in whichever domains, as a position in `order`."""
    counts = exported.about.get("train_counts")
    return order.index(int(np.sum(counts, 0).argmax())) if counts else None


def _training_counts(exported: Exported, subset: Subset, classes: list[int]) -> np.ndarray:
    """How many images of each of this data's pairs the model was trained on, if it says; else the data's own N."""
    if not exported.about.get("domains"):
        return np.pad(subset.counts, ((0, 0), (0, len(classes) - subset.counts.shape[1])))
    counts = np.pad(exported.about["train_counts"], (0, 1))  # the last row and column, for what it has not seen
    return counts[np.ix_(_positions(subset.shards.manifest.domains, exported.about["domains"]), classes)]
