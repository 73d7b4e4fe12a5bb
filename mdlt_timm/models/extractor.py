"""Passes over images in evaluation mode, shared among the processes so that each image counts exactly once."""

from collections.abc import Iterator
from functools import partial
from itertools import tee
from typing import Any

import numpy as np
import torch
from timm.layers import convert_sync_batchnorm
from torch import Tensor

from mdlt_timm.config.schema import Augment, Runtime
from mdlt_timm.data.loading.augment import to_input
from mdlt_timm.data.loading.loader import Decoder, Request, Workers, announced
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.errors import UserError
from mdlt_timm.models.backbone import Backbone
from mdlt_timm.runtime.distributed import Distributed
from mdlt_timm.runtime.faults import Signals, Stopped
from mdlt_timm.runtime.progress import Progress

# Pixels in an inference batch. A CPU is fastest while the activations fit its cache, a GPU while it is kept full.
BATCH_PIXELS = {"cpu": 32 * 96 * 96, "cuda": 256 * 224 * 224}
LARGEST_BATCH = 1024


class Network:
    """A backbone on the device, with what turns decoded images into its input."""

    def __init__(self, backbone: Backbone, distributed: Distributed, augment: Augment, *, trains: bool) -> None:
        self.backbone, self.distributed, self.augment = backbone, distributed, augment
        if trains:
            backbone.freeze_unused()  # with one process too, or its optimizer's state would not fit several
            if distributed.count > 1 and backbone.batchnorms() and not backbone.frozen_statistics:
                if distributed.device.type == "cpu":
                    raise UserError(
                        "several CPU processes cannot share BatchNorm statistics that train. "
                        "Use one process, or --set model.batchnorm=frozen."
                    )
                backbone.model = convert_sync_batchnorm(backbone.model)
        backbone.to(distributed.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        # This puts autocast round `backbone.forward` itself, and returns it inside DDP where there are several.
        self.prepared: Any = distributed.accelerator.prepare_model(backbone, evaluation_mode=not trains)
        self.mean, self.deviation = (
            torch.tensor(values, device=distributed.device).view(3, 1, 1)
            for values in (backbone.mean, backbone.deviation)
        )
        self.batch_size = max(1, min(LARGEST_BATCH, BATCH_PIXELS[distributed.device.type] // backbone.image_size**2))

    def input(self, images: Tensor, keys: np.ndarray | None = None) -> Tensor:
        return to_input(
            images.to(self.distributed.device, non_blocking=True), keys, self.augment, self.mean, self.deviation
        )

    @torch.no_grad()
    def features(self, images: Tensor, keys: np.ndarray | None = None) -> Tensor:
        """uint8 [n, S, S, 3] → [n, F]"""
        if self.backbone.training:
            self.backbone.eval()
        return self.backbone(self.input(images, keys)).float()


class FeatureExtractor:
    def __init__(self, network: Network, shards: Shards, runtime: Runtime, signals: Signals | None = None) -> None:
        self.network, self.shards, self.distributed = network, shards, network.distributed
        self.signals = signals or Signals()
        count = self.distributed.default_workers() if runtime.workers is None else runtime.workers
        decoder = Decoder(shards, network.backbone.image_size, network.augment)
        # A pass comes in the middle of training, whose workers hold the next batches.
        self.for_passes, self.for_training = (
            Workers(decoder, count, self.distributed.device.type == "cuda") for _ in "ab"
        )
        self.kept: dict[bytes, Tensor] = {}
        self.room = runtime.image_cache_gb * 2**30 / self.distributed.on_node

    def decoded(self, requests: Iterator[Request]) -> Iterator[tuple[Request, Tensor]]:
        """The training stream, which a stop never leaves waiting for a server.

        It waits for each batch before it hands out the one before. A process that gives up so still has a batch for
        the step that the others have begun, and all of them stop at the loop's vote after it.
        """
        mine, theirs = tee(announced(self.shards, requests))
        fetch = partial(next, zip(mine, self.for_training.map(theirs), strict=True), None)
        batch = self.signals.unless_stopped(fetch)
        self._stop_together()
        while batch:
            following = self.signals.unless_stopped(fetch)
            yield batch
            batch = following

    def batches(
        self, title: str, rows: np.ndarray, keys: np.ndarray | None = None, *, keep: bool = False
    ) -> Iterator[tuple[slice, Tensor]]:
        """This process's share of a pass, as (positions in `rows`, features). `keep` holds on to the decoded images.

        Batches are cut the same way for any number of processes, and dealt round them.
        """
        size, distributed = self.network.batch_size, self.distributed
        self.network.backbone.eval()  # even if it is: that drops what LeViT and its kin cached from earlier weights
        cuts = [slice(start, start + size) for start in range(0, len(rows), size)][
            distributed.rank :: distributed.count
        ]
        requests = [Request(rows[cut], None if keys is None else keys[cut]) for cut in cuts]
        ready = [self.kept.get(request.rows.tobytes()) if keep else None for request in requests]
        missing = [request for request, images in zip(requests, ready, strict=True) if images is None]
        fresh = self.for_passes.map(announced(self.shards, missing))
        with Progress(title, len(rows), "img", show=distributed.is_main) as progress:
            for cut, request, kept in zip(cuts, requests, ready, strict=True):
                images = self.signals.unless_stopped(partial(next, fresh)) if kept is None else kept
                if images is None or self.signals.stop:
                    break
                if keep and kept is None and images.nbytes <= self.room:
                    self.room -= images.nbytes
                    self.kept[request.rows.tobytes()] = images.clone()  # out of shared or pinned memory
                yield cut, self.network.features(images, request.keys)
                progress.advance(min(len(images) * distributed.count, len(rows) - progress.done))
        self._stop_together()

    def _stop_together(self) -> None:
        if self.distributed.any(self.signals.stop)[0]:
            raise Stopped

    def features(self, title: str, rows: np.ndarray, keys: np.ndarray | None = None, *, keep: bool = False) -> Tensor:
        """[len(rows), F], on every process."""
        features = torch.zeros(len(rows), self.network.backbone.width, device=self.distributed.device)
        for cut, batch in self.batches(title, rows, keys, keep=keep):
            features[cut] = batch
        return self.distributed.total(features)

    def close(self) -> None:
        self.for_passes.close()
        self.for_training.close()
