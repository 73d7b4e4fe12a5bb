"""Penalties on the distance between domains' feature distributions. Each is a mean over pairs of domains."""

import torch
from torch import Tensor

from mdlt_timm.config.base import tunable
from mdlt_timm.methods.base import Outputs, Penalty


def _mean_squared_distance(products: Tensor) -> Tensor:
    """From the inner products [m, m] of m vectors: the mean of ‖u_i − u_j‖² over i < j."""
    m = len(products)
    return (m * products.diagonal().sum() - products.sum()) / (m * (m - 1) / 2)


def coral(z: Tensor) -> Tensor:
    """For z [m, b, H]. ⟨Cov_i, Cov_j⟩ = ‖X_i·X_jᵀ‖² / (b − 1)² for centred X, so no H×H matrix is formed."""
    m, b, width = z.shape
    means = z.mean(1)
    centred = (z - means[:, None]).flatten(0, 1)
    covariances = (centred @ centred.T).square().view(m, b, m, b).sum((1, 3)) / (b - 1) ** 2
    offsets = means - means.mean(0)
    return _mean_squared_distance(offsets @ offsets.T) / width + _mean_squared_distance(covariances) / width**2


def mmd(z: Tensor) -> Tensor:
    """For z [m, b, H]."""
    m, b, _ = z.shape
    rows = z.flatten(0, 1) - z.mean((0, 1))
    products = rows @ rows.T
    # Norms from the same product leave each row's distance to itself at exactly 0, which g = 1000 would magnify.
    norms = products.diagonal()
    squared = (norms[:, None] + norms - 2 * products).clamp(min=0)
    kernel = torch.stack([(-(10.0**power) * squared).exp() for power in range(-3, 4)]).sum(0)
    return _mean_squared_distance(kernel.view(m, b, m, b).mean((1, 3)))


class CORAL(Penalty, name="coral"):
    """Sun and Saenko 2016: the mean squared difference of feature means, plus that of unbiased covariances."""

    class Settings(Penalty.Settings):
        cross_domain, shapes_features, smallest_batch = True, True, 2
        weight: float = tunable(1.0, {"log10": [-1, 1]}, ge=0)

    def forward(self, out: Outputs) -> Tensor:
        return coral(out.batch.by_domain(out.z))


class MMD(Penalty, name="mmd"):
    """Li et al. 2018: the biased MMD² under the kernel Σ exp(−g·‖x − y‖²), g = 10⁻³, 10⁻², …, 10³."""

    class Settings(CORAL.Settings):
        smallest_batch = 1

    def forward(self, out: Outputs) -> Tensor:
        return mmd(out.batch.by_domain(out.z))
