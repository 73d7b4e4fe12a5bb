"""What any head is at test time: a "weight" [C, F], a "bias" [C] and, for some, a "context" [C, F]."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

PIECE = 2**22  # logits at a time: images × classes whole can take gigabytes


def pieces(images: int, classes: int) -> list[slice]:
    size = max(1, PIECE // classes)
    return [slice(start, start + size) for start in range(0, images, size)]


@torch.no_grad()
def logits_in_pieces(head: dict[str, Tensor], features: Tensor, domains: np.ndarray) -> Iterator[Tensor]:
    """Logits [n, C], a few rows at a time. The context reads the mean feature of each image's domain."""
    head = {name: tensor.to(features.device) for name, tensor in head.items()}
    if "context" in head:
        numbers = torch.from_numpy(np.unique(domains, return_inverse=True)[1]).to(features.device)
        means = torch.stack([features[numbers == number].mean(0) for number in numbers.unique()])
        shifts = means @ head["context"].T
    for cut in pieces(len(features), len(head["bias"])):
        logits = F.linear(features[cut], head["weight"], head["bias"])
        yield logits + shifts[numbers[cut]] if "context" in head else logits


def classify(head: dict[str, Tensor], features: Tensor, domains: np.ndarray) -> Tensor:
    return torch.cat(list(logits_in_pieces(head, features, domains)))
