"""What the untrained backbone's features of a few hundred small images say about the data.

The sample is the same for every seed, and holds no test image.
"""

import io
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from mdlt_timm.config.resolve import ResolvedModel
from mdlt_timm.config.schema import Augment
from mdlt_timm.data.loading.loader import Decoder, Request
from mdlt_timm.data.loading.subset import Subset
from mdlt_timm.errors import UserError
from mdlt_timm.methods.fits import Whitening, class_means
from mdlt_timm.models.backbone import Backbone
from mdlt_timm.models.extractor import Network
from mdlt_timm.runtime import rng
from mdlt_timm.runtime.distributed import Distributed
from mdlt_timm.training.engine import reseed

IMAGES, CLASSES = 384, 32
KEY = rng.key("pilot")
# A direction shows where a change moves a class's features the same way: in the mean of the classes, or in any one.
# Blood cells and PACS under a flip stay below 0.01, and plankton and printed characters reach 0.1 or more.
DIRECTED, ONE_DIRECTED = 0.02, 0.2


def edges(images: Tensor) -> Tensor:
    """uint8 [n, S, S, 3] → [n, 64]: the strength of gradients in four directions, in each of 4×4 cells."""
    grey = F.adaptive_avg_pool2d(images.float().mean(3)[:, None], 32)
    across, down = grey[..., 1:-1, 2:] - grey[..., 1:-1, :-2], grey[..., 2:, 1:-1] - grey[..., :-2, 1:-1]
    gradients = torch.cat([across, down, (across + down) / 2**0.5, (across - down) / 2**0.5], 1)
    return F.normalize(F.adaptive_avg_pool2d(gradients.abs(), 4).flatten(1))


class Pilot:
    def __init__(self, models: Callable[[], list[ResolvedModel]], subset: Subset, distributed: Distributed) -> None:
        """`models` gives the run's backbone at a small image size, and at its own."""
        self.models, self.subset, self.distributed = models, subset, distributed

    @cached_property
    def rows(self) -> np.ndarray:
        """Of the commonest classes, equally many of each and, as far as they have them, of each of its domains."""
        subset, shards = self.subset, self.subset.shards
        classes = np.argsort(-subset.counts.sum(0), kind="stable")[:CLASSES]
        ranked = subset.by_rank(subset.train)
        return np.sort(np.concatenate([ranked[shards.label[ranked] == c][: IMAGES // len(classes)] for c in classes]))

    def image_side(self) -> float:
        """That of the larger images, past which enlarging them shows nothing new."""
        sizes = [Image.open(io.BytesIO(jpeg)).size for _, jpeg in self.subset.shards.read(self.rows)]
        return float(np.percentile(np.sqrt(np.prod(sizes, 1)), 75))

    @cached_property
    def network(self) -> Network:
        reseed(self.distributed.device, KEY)
        try:
            backbone = Backbone.from_settings(self.models()[0], 2)
        except UserError:  # some architectures take only some sizes
            backbone = Backbone.from_settings(self.models()[1], 2)
        return Network(backbone, self.distributed, Augment(), trains=False)

    @cached_property
    def images(self) -> Tensor:
        decode = Decoder(self.subset.shards, self.network.backbone.image_size, Augment())
        return decode(Request(self.rows))

    @cached_property
    def labels(self) -> Tensor:
        return torch.from_numpy(np.unique(self.subset.shards.label[self.rows], return_inverse=True)[1])

    @cached_property
    def halves(self) -> tuple[Tensor, Tensor]:
        """Two masks, with frames of one scene under the same."""
        first = torch.from_numpy(self.subset.groups(self.rows) % 2 == 0)
        return first, ~first

    @cached_property
    def per_half(self) -> Tensor:
        """[classes] the images of each in the half that has fewer."""
        classes = int(self.labels.max()) + 1
        return torch.stack([self.labels[half].bincount(minlength=classes) for half in self.halves]).amin(0)

    @cached_property
    def plain(self) -> Tensor:
        return self._features(self.images)

    def _features(self, images: Tensor, colours: Augment | None = None) -> Tensor:
        network, keys = self.network, rng.derive(KEY, np.arange(len(images)))
        network.augment = colours or network.augment
        cuts = [slice(start, start + network.batch_size) for start in range(0, len(images), network.batch_size)]
        return torch.cat([network.features(images[cut], keys[cut] if colours else None).cpu() for cut in cuts])

    def _right(self, z: Tensor) -> Tensor:
        """[n] whether the nearest class mean of the other half, in whitened features, is the image's own."""
        right, classes = torch.zeros(len(z), dtype=torch.bool), int(self.labels.max()) + 1
        for known in (half for half in self.halves if half.any()):
            labels, weights = self.labels[known], z.new_ones(int(known.sum())) / known.sum()
            whitening = Whitening(z[known], labels, weights, classes)
            white = (z - whitening.centre) @ whitening.matrix(0.5)
            means = F.normalize(class_means(white[known], labels, weights, classes))
            right[~known] = (white[~known] @ means.T).argmax(1) == self.labels[~known]
        return right

    def accuracy(self) -> float:
        """How well the pretrained features tell the classes apart, and so how like their own data this is."""
        right = self._right(self.plain)[self.per_half[self.labels] > 0]
        return float(right.float().mean()) if len(right) else 1.0

    def is_directed(self, changed: Tensor) -> bool:
        """Whether the images show which way round they were, so that a changed one is unlike its class.

        A backbone that was pretrained to ignore flips, as DINOv2 was, can miss what the edges themselves show.
        """
        return self._moves_one_way(edges(self.images), edges(changed)) or self._moves_one_way(
            self.plain, self._features(changed)
        )

    def _moves_one_way(self, before: Tensor, after: Tensor) -> bool:
        """Without a direction, a change moves features every way, and two halves of a class agree on none."""
        spread = before.std(0, correction=0)
        moves = F.normalize((after - before) / (spread + 0.1 * spread.mean() + 1e-12))
        classes, ones = int(self.labels.max()) + 1, torch.ones(len(moves))
        first, second = (class_means(moves[half], self.labels[half], ones[half], classes) for half in self.halves)
        agreement = (first * second).sum(1)[self.per_half >= 3]
        return len(agreement) > 0 and bool(agreement.mean() > DIRECTED or agreement.max() > ONE_DIRECTED)

    def is_confused_by(self, colours: Augment) -> bool:
        """Whether all classes, or one, are told apart well as they are and, beyond chance, much worse recoloured."""
        before, after = self._right(self.plain), self._right(self._features(self.images, colours))
        classes = self.labels.unique()
        # Which images, the accuracy that is well, and the share of its lead over chance that may be lost.
        for among, well, share in [(self.labels >= 0, 0.5, 0.4), *((self.labels == c, 0.85, 0.45) for c in classes)]:
            lost, gained = int((before & ~after)[among].sum()), int((after & ~before)[among].sum())
            right, images = int(before[among].sum()), int(among.sum())
            notable = max(share * (right - images / len(classes)), 2.5 * (lost + gained) ** 0.5)
            if right >= well * images and lost - gained > notable:
                return True
        return False

    def choose_augmentation(self, given: set[str], settings: dict[str, Any], reasons: list[str]) -> None:
        """Add to `settings` and `reasons`. Giving `flip` settles the geometry, and `jitter` the colours."""
        chosen: dict[str, float] = {}
        said = []
        if "flip" not in given:
            if self.is_directed(self.images.flip(2)):
                chosen["flip"] = 0.0
                said.append("no flips, as left and right tell in these images")
            # Turning is harmful more often than not, so it takes a backbone that can see, and enough images.
            elif (
                self.models()[0].pretrained
                and self.per_half[self.per_half >= 3].sum() >= IMAGES // 12
                and not self.is_directed(self.images.rot90(1, (1, 2)).contiguous())
            ):
                chosen["rotate"] = 0.75
                said.append("flips and quarter turns, as these images have no upright")
            else:
                said.append("flips")
        if "jitter" not in given:
            if not self.is_confused_by(Augment()):
                said.append("colour changes")
            elif not self.is_confused_by(Augment(hue=0, greyscale=0)):
                chosen |= {"hue": 0.0, "greyscale": 0.0}
                said.append("no change of hue, as it tells the classes apart")
            else:
                chosen |= {"jitter": 0.0, "greyscale": 0.0}
                said.append("no colour changes, as colour and brightness tell the classes apart")
        settings |= {f"augment.{key}": value for key, value in chosen.items() if key not in given}
        reasons += [f"Augmentation, from the data: {'; '.join(said)}."] if said else []
