"""Features of a pretrained backbone, kept on disk for the next run on the same images."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from mdlt_timm.models.extractor import FeatureExtractor
from mdlt_timm.runtime.files import user_cache

MOST_BYTES = 2 * 2**30


class FeatureCache:
    """A pass is found again only if it would give the same bits, so the cache never changes a result."""

    def __init__(self, extractor: FeatureExtractor, settings: dict[str, Any], folder: str | None) -> None:
        """`settings` are all that shapes the features besides the weights, the images and the device."""
        self.extractor, self.folder = extractor, user_cache("features", folder)
        network, distributed = extractor.network, extractor.distributed
        backbone, device = network.backbone, distributed.hardware
        about = [settings, extractor.shards.manifest.fingerprint, device, torch.__version__, network.batch_size]
        self.key = hashlib.sha256(json.dumps([*about, backbone.mean, backbone.deviation], sort_keys=True).encode())
        for name, weight in backbone.state_dict().items():
            self.key.update(name.encode() + weight.cpu().reshape(-1).view(torch.uint8).numpy().tobytes())

    def _file(self, rows: np.ndarray) -> Path:
        key = self.key.copy()
        key.update(rows.astype("<i8").tobytes())
        return self.folder / f"{key.hexdigest()[:32]}.features"

    def features(self, title: str, rows: np.ndarray) -> Tensor:
        distributed, file = self.extractor.distributed, self._file(rows)
        features = distributed.on_main(lambda: _read(file))
        if features is None:
            features = self.extractor.features(title, rows, keep=title == "val")
            if distributed.is_main and features.nbytes <= MOST_BYTES // 4:
                with suppress(OSError):  # a cache that is full, read-only or cleared by another run costs only time
                    self._write(file, features.cpu())
        return features.to(distributed.device)

    def _write(self, file: Path, features: Tensor) -> None:
        self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        content = save({"features": features})
        file.write_bytes(hashlib.sha256(content).digest() + content)
        used = 0
        for kept in sorted(self.folder.iterdir(), key=lambda path: -path.stat().st_mtime):
            used += kept.stat().st_size
            if used > MOST_BYTES:
                kept.unlink()


def _read(file: Path) -> Tensor | None:
    """None for a file that is absent, damaged or still being written."""
    with suppress(OSError, SafetensorError):
        stored = file.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            file.touch()
            return load(stored[32:])["features"]
    return None
