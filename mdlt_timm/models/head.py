"""What any head is at test time: a "weight" [C, F], a "bias" [C] and, for some, a "context" [C, F]."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


@torch.no_grad()
def classify(head: dict[str, Tensor], features: Tensor, domains: np.ndarray) -> Tensor:
    """Logits [n, C]. The context reads the mean feature of each image's domain."""
    head = {name: tensor.to(features.device) for name, tensor in head.items()}
    logits = F.linear(features, head["weight"], head["bias"])
    for domain in np.unique(domains) if "context" in head else ():
        inside = torch.from_numpy(domains == domain).to(features.device)
        logits[inside] += head["context"] @ features[inside].mean(0)
    return logits
