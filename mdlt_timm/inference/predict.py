"""`predict`: an exported model on image files."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mdlt_timm.config.schema import Augment
from mdlt_timm.data.images import UnreadableImage, find_images, open_image
from mdlt_timm.data.loading.augment import resized
from mdlt_timm.data.loading.loader import Workers
from mdlt_timm.errors import UserError, listing
from mdlt_timm.models.export import load_exported
from mdlt_timm.models.extractor import Network
from mdlt_timm.models.head import classify
from mdlt_timm.runtime.distributed import Distributed
from mdlt_timm.runtime.faults import explained
from mdlt_timm.runtime.progress import Progress, say


@dataclass(frozen=True)
class FileDecoder:
    size: int
    value_range: tuple[float, float] | None = None

    def __call__(self, files: list[Path]) -> tuple[Tensor, list[str | None]]:
        """The readable files' pixels, and for each file why it is not readable."""
        images, faults = [], list[str | None]()
        for file in files:
            try:
                images.append(
                    np.asarray(resized(open_image(file.read_bytes(), value_range=self.value_range), self.size))
                )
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
    results = []
    with explained(), Distributed(precision) as distributed:
        exported = load_exported(str(model))
        network = Network(exported.backbone, distributed, Augment(), trains=False)
        decoder = FileDecoder(network.backbone.image_size, exported.about.get("value_range"))
        batches = _file_features(network, decoder, files, workers)
        if "context" in exported.head and (held := list(batches)):  # it reads the mean of all the input, as one domain
            batches = iter([([path for paths, _ in held for path in paths], torch.cat([f for _, f in held]))])
        for paths, features in batches:
            logits = classify(exported.head, features, np.zeros(len(paths)))
            chances, labels = logits.softmax(1).topk(min(top, len(exported.classes)))
            for path, row, numbers in zip(paths, chances.tolist(), labels.tolist(), strict=True):
                results.append((path, [(exported.classes[n], chance) for n, chance in zip(numbers, row, strict=True)]))
    if not results:
        raise UserError("none of the files could be read as an image. The reasons are listed above.")
    return results


def _file_features(
    network: Network, decoder: FileDecoder, files: list[Path], workers: int | None
) -> Iterator[tuple[list[Path], Tensor]]:
    distributed, size = network.distributed, network.batch_size
    batches = [files[start : start + size] for start in range(0, len(files), size)]
    # Unlike shards, originals can be large enough for decoding to outweigh the backbone even on a CPU.
    count = min(len(batches) - 1, distributed.cores, 16) if workers is None else workers
    pool = Workers(decoder, count, distributed.device.type == "cuda")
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
