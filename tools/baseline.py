"""Two-stage BoDA in plain PyTorch, worked the way its authors' code works. It shares no code with mdlt.

fp32 throughout; original files decoded and colour-jittered with PIL; one loader and one forward pass per domain;
validation and test both scored, and the model saved, at every checkpoint; the frozen backbone run all through stage 2.
Prints the seconds of each turn of each phase, and the test accuracy at the best validation, as JSON.
"""

import argparse
import copy
import csv
import itertools
import json
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, WeightedRandomSampler
from torchvision import transforms

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
NORMALISE = [transforms.ToTensor(), transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
NU, WEIGHT, MOMENTUM, RATE = 0.5, 0.1, 0.2, 5e-5


def augmentation(size: int) -> transforms.Compose:
    crop = [transforms.RandomResizedCrop(size, scale=(0.7, 1)), transforms.RandomHorizontalFlip()]
    colour = [transforms.ColorJitter(0.3, 0.3, 0.3, 0.3), transforms.RandomGrayscale(0.1)]
    return transforms.Compose([*crop, *colour, *NORMALISE])


class Files(Dataset):
    def __init__(self, files: list[tuple[Path, int]], transform: transforms.Compose) -> None:
        self.files, self.transform = files, transform
        self.labels = torch.tensor([label for _, label in files])

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        path, label = self.files[index]
        return self.transform(Image.open(path).convert("RGB")), label


def read_splits(source: Path, table: Path, size: int) -> dict[str, list[Files]]:
    """For each split, one data set per domain."""
    files: Any = defaultdict(lambda: defaultdict(list))
    with table.open(newline="") as file:
        for row in csv.DictReader(file):
            files[row["split"]][row["env"]].append((source / row["path"], int(row["label"])))
    plain = transforms.Compose([transforms.Resize((size, size)), *NORMALISE])
    return {
        split: [Files(found, augmentation(size) if split == "train" else plain) for _, found in sorted(domains.items())]
        for split, domains in files.items()
    }


class Job:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.seconds = args, defaultdict[str, list[float]](list)
        self.data = read_splits(args.source, args.split_file, args.image_size)
        self.classes = 1 + max(int(part.labels.max()) for split in self.data.values() for part in split)
        self.counts = torch.stack([part.labels.bincount(minlength=self.classes) for part in self.data["train"]])
        self.pairs = self.counts.nonzero().to(DEVICE)
        self.sizes = self.counts.to(DEVICE).float()
        # Evaluation mode freezes BatchNorm's statistics, and a ResNet has nothing else that the mode changes.
        self.backbone: Any = timm.create_model(args.model, pretrained=args.pretrained, num_classes=0).to(DEVICE).eval()
        self.passes = {
            split: [
                DataLoader(part, 64, num_workers=args.workers, persistent_workers=args.workers > 0) for part in parts
            ]
            for split, parts in self.data.items()
        }
        self.centroids: Tensor | None = None

    @contextmanager
    def timed(self, phase: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[phase].append(time.perf_counter() - started)

    def batches(self, steps: int, balanced: bool) -> Iterator[Any]:
        loaders = []
        for part, counts in zip(self.data["train"], self.counts, strict=True):
            weights = 1 / counts[part.labels] if balanced else torch.ones(len(part))
            sampler = WeightedRandomSampler(weights.tolist(), steps * self.args.batch_size)
            loaders.append(DataLoader(part, self.args.batch_size, sampler=sampler, num_workers=self.args.workers))
        return zip(*loaders, strict=True)

    @torch.no_grad()
    def embed(self, split: str) -> Iterator[tuple[Tensor, Tensor]]:
        for loader, part in zip(self.passes[split], self.data[split], strict=True):
            yield torch.cat([self.backbone(images.to(DEVICE)) for images, _ in loader]), part.labels.to(DEVICE)

    def accuracy(self, head: nn.Module, split: str) -> float:
        scores = [(head(z).argmax(1) == labels).float().mean().item() for z, labels in self.embed(split)]
        return 100 * sum(scores) / len(scores)

    def refresh(self) -> None:
        means = torch.stack([z[labels == c].mean(0) for z, labels in self.embed("train") for c in labels.unique()])
        self.centroids = means if self.centroids is None else means.lerp(self.centroids, MOMENTUM)

    def boda(self, z: Tensor, domains: Tensor, labels: Tensor) -> Tensor:
        assert self.centroids is not None
        own, theirs = self.sizes[domains, labels, None], self.sizes[self.pairs[:, 0], self.pairs[:, 1]]
        same_domain, same_class = domains[:, None] == self.pairs[:, 0], labels[:, None] == self.pairs[:, 1]
        logits = -torch.cdist(z, self.centroids) / own * (theirs / own) ** NU
        log_p = logits.masked_fill(same_domain & same_class, -torch.inf).log_softmax(1)
        return -log_p[same_class & ~same_domain].mean()

    def loss(self, head: nn.Module, batch: list[Any], step: int, first_stage: bool) -> Tensor:
        with torch.set_grad_enabled(first_stage):
            features = [self.backbone(images.to(DEVICE)) for images, _ in batch]
        labels = torch.cat([labels for _, labels in batch]).to(DEVICE)
        loss = F.cross_entropy(head(torch.cat(features)), labels)
        if first_stage:
            gaps = [
                (a.mean(0) - b.mean(0)).square().mean() + (a.T.cov() - b.T.cov()).square().mean()
                for a, b in itertools.combinations(features, 2)
            ]
            loss = loss + torch.stack(gaps).mean()
            if self.centroids is not None and step >= self.args.start_step:
                domains = torch.arange(len(batch), device=DEVICE).repeat_interleave(self.args.batch_size)
                loss = loss + WEIGHT * self.boda(torch.cat(features), domains, labels)
        return loss

    def stage(self, name: str, steps: int) -> float:
        """Returns the test accuracy at the best validation, and leaves the backbone of that moment."""
        first_stage = name == "representation"
        head = nn.Linear(self.backbone.num_features, self.classes).to(DEVICE)
        optimizer = torch.optim.Adam([*head.parameters(), *(self.backbone.parameters() if first_stage else ())], RATE)
        batches = self.batches(steps, balanced=not first_stage)
        best, test, weights = -1.0, 0.0, None
        for step in range(steps):
            if first_stage and step > 0 and step % self.args.refresh_every == 0:
                with self.timed("refresh"):
                    self.refresh()
                    self.centroids.sum().item()  # type: ignore[union-attr]  # waits for a GPU
            with self.timed(name):
                loss = self.loss(head, next(batches), step, first_stage)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                loss.item()
            if step % self.args.validate_every == 0 or step == steps - 1:
                with self.timed("evaluation"), tempfile.TemporaryFile() as file:
                    scores = self.accuracy(head, "val"), self.accuracy(head, "test")
                    torch.save((self.backbone.state_dict(), head.state_dict()), file)
                if scores[0] > best:
                    (best, test), weights = scores, copy.deepcopy(self.backbone.state_dict())
        self.backbone.load_state_dict(weights)
        return test


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", type=Path, required=True)
    parser.add_argument("--split-file", type=Path, required=True)
    parser.add_argument("--model", required=True)
    parser.add_argument("--no-pretrained", dest="pretrained", action="store_false")
    for name in ("image-size", "batch-size", "steps", "start-step", "refresh-every", "validate-every"):
        parser.add_argument(f"--{name}", type=int, required=True)
    # The authors start 8 for each loader. With few cores that would only slow the baseline down.
    parser.add_argument(
        "--workers", type=int, default=min(8, len(os.sched_getaffinity(0)) // 2) if DEVICE.type == "cuda" else 0
    )
    args = parser.parse_args()
    torch.manual_seed(0)
    job = Job(args)
    accuracy = [job.stage(name, args.steps) for name in ("representation", "classifier")]
    print(json.dumps({"seconds": job.seconds, "accuracy": accuracy[-1]}))


if __name__ == "__main__":
    main()
