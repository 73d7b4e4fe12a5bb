"""Linear classifiers fitted to cached features in closed form or by L-BFGS, and a blend of them."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from mdlt_timm.methods.base import Features, Fit, Splits
from mdlt_timm.methods.heads import default_scale

FOLDS = 2


def minimise(loss: Callable[[Tensor], Tensor], start: Tensor, iterations: int) -> Tensor:
    point = start.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([point], max_iter=iterations, history_size=10, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimizer.zero_grad()
        value = loss(point)
        value.backward()
        return value

    optimizer.step(closure)
    return point.detach()


def pair_sums(data: Features, values: Tensor, classes: int) -> Tensor:
    """[n] → [domains, classes]"""
    table = values.new_zeros(int(data.domains.max()) + 1, classes)
    return table.index_put_((data.domains, data.labels), values, accumulate=True)


def sample_weights(data: Features, classes: int, power: float) -> Tensor:
    """N^(−power) of each image's pair, scaled so that every domain weighs the same and all sum to 1."""
    weights = pair_sums(data, data.z.new_ones(len(data.z)), classes)[data.domains, data.labels] ** -power
    weights = weights / pair_sums(data, weights, classes).sum(1)[data.domains]
    return weights / weights.sum()


def class_means(z: Tensor, labels: Tensor, weights: Tensor, classes: int) -> Tensor:
    """[C, F], zero for a class without images."""
    totals = weights.new_zeros(classes).index_add_(0, labels, weights)
    return z.new_zeros(classes, z.shape[1]).index_add_(0, labels, z * weights[:, None]) / totals[:, None].clamp(
        min=1e-20
    )


class Whitening:
    """By the within-class covariance, shrunk towards its mean eigenvalue."""

    def __init__(self, z: Tensor, labels: Tensor, weights: Tensor, classes: int) -> None:
        self.centre = weights @ z
        residuals = z - class_means(z, labels, weights, classes)[labels]
        self.covariance = (residuals * weights[:, None]).T @ residuals
        # With one image a class nothing varies within it, and the whitening is then a plain scaling.
        self.variance = self.covariance.diagonal().mean() + 1e-5 * (weights @ (z - self.centre).square()).mean() + 1e-12

    def matrix(self, shrinkage: float) -> Tensor:
        identity = torch.eye(len(self.centre), device=self.centre.device)
        factor = torch.linalg.cholesky(torch.lerp(self.covariance, self.variance * identity, shrinkage), upper=True)
        return torch.linalg.solve_triangular(factor, identity, upper=True)


def logistic(z: Tensor, labels: Tensor, weights: Tensor, offsets: Tensor, decay: float, iterations: int) -> Tensor:
    """The [C, F] that minimises Σ weight·CE(W·z + offset) + decay·‖W‖², for unit rows z."""

    def loss(tenth: Tensor) -> Tensor:  # at this scale, L-BFGS's first step is of about the right length
        logits = torch.addmm(offsets, z, 10 * tenth.T)
        return weights @ F.cross_entropy(logits, labels, reduction="none") + 100 * decay * tenth.square().sum()

    return 10 * minimise(loss, z.new_zeros(offsets.shape[-1], z.shape[1]), iterations)


def members(data: Features, log_prior: Tensor, iterations: int) -> Tensor:
    """Five classifiers for equally likely classes, as [5, C, F + 1] with the bias last.

    All read centred, whitened features of unit length. Their mean length then stands in for each image's own, which
    makes every one linear.
    """
    classes, labels = len(log_prior), data.labels
    tempered, balanced = (sample_weights(data, classes, power) for power in (0.5, 1))
    whitening = Whitening(data.z, labels, tempered, classes)
    # Logit adjustment by domain. An empty pair counts as its domain's rarest, so absent classes are still pushed down.
    mass = pair_sums(data, tempered, classes)
    rarest = torch.where(mass > 0, mass, 1).amin(1, keepdim=True)
    by_domain = torch.where(mass > 0, mass, rarest).log()[data.domains]

    def nearest_mean(z: Tensor) -> Tensor:
        return 15 * F.normalize(class_means(z, labels, balanced, classes))

    recipes: list[tuple[float, Callable[[Tensor], Tensor]]] = [
        (0.1, nearest_mean),
        (0.6, nearest_mean),
        (0.1, lambda z: logistic(z, labels, tempered, by_domain, 3e-5, iterations)),
        (0.6, lambda z: logistic(z, labels, tempered, by_domain, 1e-4, iterations)),
        (0.3, lambda z: logistic(z, labels, balanced, log_prior, 1e-4, iterations)),
    ]
    heads = []
    for shrinkage, fit in recipes:
        matrix = whitening.matrix(shrinkage)
        z = (data.z - whitening.centre) @ matrix
        weight = fit(F.normalize(z)) @ matrix.T / (tempered @ z.norm(dim=1)).clamp(min=1e-12)
        heads.append(torch.cat([weight, -(weight @ whitening.centre)[:, None]], 1))
    return torch.stack(heads)


def blend_weights(logits: Tensor, val: Features, log_prior: Tensor, evenness: float) -> Tensor:
    """The shares of `logits` [K, n, C], times a common scale, with the least class-balanced validation loss.

    A penalty worth `evenness` images keeps the shares near each other and the scale near 1.
    """
    weights = sample_weights(val, len(log_prior), 1)

    def shares(point: Tensor) -> Tensor:
        return point[1:].softmax(0) * point[0].exp()

    def loss(point: Tensor) -> Tensor:
        losses = F.cross_entropy(torch.tensordot(shares(point), logits, 1) + log_prior, val.labels, reduction="none")
        return weights @ losses + (evenness * point[1:].square().mean() + point[0].square()) / len(losses)

    return shares(minimise(loss, logits.new_zeros(len(logits) + 1), 30))


class Ensemble(Fit, name="ensemble"):
    """A blend of `members` and the classifier of the stage before, which folds into one linear layer.

    Validation weighs them. Where they may learn from the validation images too, it does so by cross-validation with
    groups kept together. The prior is that of data in which every domain has its own classes equally often.
    """

    class Settings(Fit.Settings):
        products = 500
        iterations: int = Field(20, ge=1, le=10_000)  # of L-BFGS, for each logistic regression

    settings: Settings

    def forward(self, data: Splits, head: dict[str, Tensor]) -> dict[str, Tensor]:
        train, val, classes = data.train, data.val, self.counts.shape[1]
        both = train.joined(val)
        present = (pair_sums(both, both.z.new_ones(len(both.z)), classes) > 0).float()
        prior = (present / present.sum(1, keepdim=True).clamp(min=1)).sum(0)
        log_prior = (prior / prior.max()).clamp(min=1e-9).log()
        before = (
            [torch.cat([head["weight"], head["bias"][:, None]], 1)[None]] if head.keys() == {"weight", "bias"} else []
        )

        def fitted(images: Features) -> Tensor:
            return torch.cat([members(images, log_prior, self.settings.iterations), *before])

        inputs = F.pad(val.z, (0, 1), value=1)
        heads = fitted(both if data.learns_from_val else train)
        logits, folds = inputs @ heads.mT, []
        for fold in range(FOLDS) if data.learns_from_val else ():
            held = val.groups % FOLDS == fold
            folds.append(fitted(train.joined(val.where(~held))))
            logits[:, held] = inputs[held] @ folds[-1].mT
        # Cross-validation underrates what the members gain from the validation images, so it then counts for less.
        shares = blend_weights(logits, val, log_prior, evenness=100 if folds else 3)

        def blended(heads: Tensor) -> Tensor:
            return torch.tensordot(shares, heads, 1) + F.pad(log_prior[:, None], (heads.shape[2] - 1, 0))

        result = {"weight": blended(heads)[:, :-1], "bias": blended(heads)[:, -1]}
        return result | ({"folds": torch.stack([blended(fold) for fold in folds])} if folds else {})


class CosineProbe(Fit, name="cosine"):
    """The weights from which a `cosine` head starts: logit-adjusted CE of scale·cos(z, w_c), from the class means."""

    class Settings(Fit.Settings):
        iterations: int = Field(25, ge=1, le=10_000)

    settings: Settings

    def forward(self, data: Splits, head: dict[str, Tensor]) -> dict[str, Tensor]:
        train, classes = data.train, self.counts.shape[1]
        z, scale, weights = F.normalize(train.z), default_scale(classes), sample_weights(train, classes, 0)
        shifts = (pair_sums(train, torch.ones_like(weights), classes) + 1).log()[train.domains]

        def loss(vectors: Tensor) -> Tensor:
            logits = scale * z @ F.normalize(vectors).T + shifts
            return weights @ F.cross_entropy(logits, train.labels, reduction="none")

        means = class_means(z, train.labels, weights, classes)
        # A class without images starts opposite the rest, as a vector of no length could not be turned.
        start = F.normalize(torch.where(means.any(1, keepdim=True), means, -weights @ z))
        weight = scale * F.normalize(minimise(loss, start, self.settings.iterations))
        return {"weight": weight / (weights @ train.z.norm(dim=1)).clamp(min=1e-6), "bias": weight.new_zeros(classes)}
