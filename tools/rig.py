"""The product's own network, passes and step, set up outside a run so that a benchmark can time them one by one."""

import argparse
from pathlib import Path
from typing import Any

import torch

from mdlt_timm.config.load import load_config
from mdlt_timm.data.loading.sampler import BatchSampler
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.models.extractor import FeatureExtractor
from mdlt_timm.runtime.distributed import Distributed
from mdlt_timm.training import setup
from mdlt_timm.training.engine import Engine


class Rig:
    """Weights are random: they change no timing, and need no download."""

    def __init__(self, shards: Path, args: argparse.Namespace, **settings: object) -> None:
        model = {"name": args.model, "image_size": args.image_size, "pretrained": False}
        asked = load_config(["erm", "mdlt"], {"model": model, "batch_size": args.batch_size, **settings})
        self.distributed = Distributed()
        config, self.subset, _ = setup.resolve_for(asked, Shards(str(shards)), self.distributed, 0)
        self.config = config
        self.network = setup.build_network(config, self.subset, self.distributed)
        self.extractor = FeatureExtractor(self.network, self.subset.shards, config.runtime)
        sizes: dict[str, Any] = {"batch_size": config.batch_size, "domains_per_batch": config.domains_per_batch}
        self.sampler = BatchSampler(self.subset.shards, self.subset.train, key=0, **sizes)

    def engine(self) -> Engine:
        backbone, stage = self.network.backbone.train(), self.config.stages["representation"]
        counts = torch.from_numpy(self.subset.counts[self.subset.training_domains])
        return Engine(stage, counts, backbone.width, self.distributed, 0, backbone.model, self.network.prepared)

    def close(self) -> None:
        self.extractor.close()
