"""`evaluate` and `predict`: an exported model on shards, or on image files."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mdlt_timm.config.schema import Augment, Data, Runtime
from mdlt_timm.data.images import UnreadableImage, find_images, open_image
from mdlt_timm.data.loading.augment import resized
from mdlt_timm.data.loading.loader import Workers
from mdlt_timm.data.loading.subset import Subset
from mdlt_timm.data.shards.manifest import SPLITS, Split
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.data.sources.base import name_key
from mdlt_timm.errors import UserError, listing, unknown
from mdlt_timm.evaluation.scoring import score
from mdlt_timm.methods.heads import classify
from mdlt_timm.models.export import Exported, load_exported
from mdlt_timm.models.extractor import FeatureExtractor, Network
from mdlt_timm.runtime.distributed import Distributed
from mdlt_timm.runtime.faults import explained
from mdlt_timm.runtime.progress import Progress, say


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
    exported = load_exported(str(model))
    about, classes = exported.about, shards.manifest.classes
    order = _positions(classes, exported.classes)
    if foreign := [name for name, position in zip(classes, order, strict=True) if position < 0]:
        raise UserError(
            f"the model has no class {listing(map(repr, foreign))}; its classes are {listing(exported.classes)}. "
            "Give data with the model's class names."
        )
    seen = about.get("data_fingerprint") == shards.manifest.fingerprint
    settings = Data.model_validate(about.get("view", {}))
    settings.holdout = [shards.manifest.domains[number] for number in about["held_out"]] if seen else []
    subset = Subset(shards, settings if seen else Data(), about.get("seed", 0))
    subset.require(split)
    counts = subset.counts if seen else _training_counts(exported, subset, order)
    # The data's classes first, so that labels index the logits; predicting any other class is an error.
    head = {name: t[order + sorted({*range(len(t))} - {*order})] for name, t in exported.head.items()}
    network = Network(exported.backbone, Distributed(precision), Augment(), trains=False)
    with explained(), closing(FeatureExtractor(network, shards, runtime)) as extractor:
        rows = getattr(subset, split)
        return score(head, extractor.features(split, rows), shards, rows, counts, settings.shots).metrics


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


@dataclass(frozen=True)
class FileDecoder:
    size: int

    def __call__(self, files: list[Path]) -> tuple[Tensor, list[str | None]]:
        """The readable files' pixels, and for each file why it is not readable."""
        images, faults = [], list[str | None]()
        for file in files:
            try:
                images.append(np.asarray(resized(open_image(file.read_bytes()), self.size)))
                faults.append(None)
            except (UnreadableImage, OSError) as error:
                faults.append(str(error))
        return torch.from_numpy(np.array(images, dtype=np.uint8).reshape(-1, self.size, self.size, 3)), faults


def predict(
    model: str | Path,
    inputs: str | Path | Sequence[str | Path],
    *,
    top: int = 3,
    precision: str | None = None,
    workers: int | None = None,
) -> list[tuple[Path, list[tuple[str, float]]]]:
    """Each readable image with its `top` classes and their probabilities. Unreadable files are listed on stderr."""
    if top < 1:
        raise UserError(f"--top {top}: give at least 1.")
    inputs = [inputs] if isinstance(inputs, str | Path) else inputs
    files: list[Path] = []
    for path in (Path(name).expanduser() for name in inputs):
        if not path.exists():
            raise UserError(f"{path} does not exist. Give image files or folders of them.")
        files += find_images(path) if path.is_dir() else [path]
    if not files:
        raise UserError(f"there are no images in {listing(map(str, inputs))}. Give image files or folders of them.")
    exported, distributed = load_exported(str(model)), Distributed(precision)
    head = {name: tensor.to(distributed.device) for name, tensor in exported.head.items()}
    results = []
    with explained():
        batches = _file_features(Network(exported.backbone, distributed, Augment(), trains=False), files, workers)
        if "context" in head and (held := list(batches)):  # it reads the mean of all the input, as one domain
            batches = iter([([path for paths, _ in held for path in paths], torch.cat([f for _, f in held]))])
        for paths, features in batches:
            logits = classify(head, features, features.new_zeros(len(paths)))
            chances, labels = logits.softmax(1).topk(min(top, len(exported.classes)))
            for path, row, numbers in zip(paths, chances.tolist(), labels.tolist(), strict=True):
                results.append((path, [(exported.classes[n], chance) for n, chance in zip(numbers, row, strict=True)]))
    if not results:
        raise UserError("none of the files could be read as an image. The reasons are listed above.")
    return results


def _file_features(network: Network, files: list[Path], workers: int | None) -> Iterator[tuple[list[Path], Tensor]]:
    distributed, size = network.distributed, network.batch_size
    batches = [files[start : start + size] for start in range(0, len(files), size)]
    # Unlike shards, originals can be large enough for decoding to outweigh the backbone even on a CPU.
    count = min(len(batches) - 1, distributed.cores, 16) if workers is None else workers
    pool = Workers(FileDecoder(network.backbone.image_size), count, distributed.device.type == "cuda")
    with closing(pool), Progress("predict", len(files), "img") as progress:
        for batch, (images, faults) in zip(batches, pool.map(batches), strict=True):
            for file, fault in zip(batch, faults, strict=True):
                if fault is not None:
                    say(f"unreadable: {file}: {fault}")
            if len(images):
                yield (
                    [file for file, fault in zip(batch, faults, strict=True) if fault is None],
                    network.features(images),
                )
            progress.advance(len(batch))
