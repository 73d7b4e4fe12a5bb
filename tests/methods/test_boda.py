import itertools

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from mdlt_timm import BoDALoss
from tests import tiny
from tests.methods.toy import Data, Toy


def naive_statistics(z, data, shrinkage=50):
    """Each non-empty pair's mean and BoDA-M's variance."""
    groups = {(d, c): z[(data.domains == d) & (data.labels == c)].double() for d, c in data.counts.nonzero().tolist()}
    squares = {pair: (rows - rows.mean(0)).square().sum(0) for pair, rows in groups.items()}
    pool = sum(squares.values()) / sum(len(rows) - 1 for rows in groups.values())
    variances = {
        pair: ((squares[pair] + shrinkage * pool) / (len(rows) - 1 + shrinkage) + 0.01 * pool.mean()) / pool.mean()
        for pair, rows in groups.items()
    }
    return {pair: rows.mean(0) for pair, rows in groups.items()}, variances


def naive_loss(z, domains, labels, counts, means, variances=None, nu=0.5, temperature=1.0, balanced=True):
    terms = []
    for row, own in zip(z.double(), zip(domains.tolist(), labels.tolist(), strict=True), strict=True):
        logits = {}
        for pair in means.keys() - {own}:
            distance = ((row - means[pair]).square() / (variances[pair] if variances else 1)).sum().sqrt()
            distance = distance / counts[own] if balanced else distance
            logits[pair] = -distance * (counts[pair] / counts[own]) ** nu / temperature
        normaliser = torch.stack(list(logits.values())).logsumexp(0)
        terms += [normaliser - logit for (_, label), logit in logits.items() if label == own[1]]
    return torch.stack(terms).mean().float()


@pytest.mark.parametrize(
    ("recipe", "naive"),
    [("boda-r", {}), ("boda-m-r", {}), ("da", {"nu": 0, "balanced": False})],
)
@pytest.mark.parametrize("smallest", [1, 6])
def test_values_and_gradients_equal_a_naive_loop_after_two_blended_estimates(recipe, naive, smallest):
    toy = Toy(recipe, settings={"penalties.boda.temperature": 0.7, "penalties.boda.smallest_pair": smallest})
    data, part, estimates = toy.data, toy.objective.penalties["boda"], []
    for step in range(2):
        toy.step(step)
        with torch.no_grad():
            part.refresh(toy)
            estimates.append(naive_statistics(toy.backbone(data.inputs), data))
    means, variances = (
        {pair: 0.2 * old[pair] + 0.8 * new[pair] for pair in old} for old, new in zip(*estimates, strict=True)
    )
    rows = torch.cat([data.draw(5), torch.tensor([[42], [43], [65]])], 1)  # row 42 is its pair's only image
    batch, z = data.batch(rows, step=19), toy.backbone(data.inputs[rows.flatten()])
    ours = toy.objective(z, batch).terms["boda"]
    variances = variances if recipe == "boda-m-r" else None
    counts = data.counts.clamp(min=smallest)
    theirs = naive_loss(z, batch.domains, batch.labels, counts, means, variances, temperature=0.7, **naive)
    assert_close(ours, theirs)
    assert_close(torch.autograd.grad(ours, z), torch.autograd.grad(theirs, z), atol=1e-5, rtol=1e-4)


def test_a_lone_image_beside_a_large_pair_does_not_drown_the_loss_outside_a_protocol():
    counts, centroids = torch.tensor([[555, 100], [1, 100]]), 10 * torch.eye(4)
    domains, labels = counts.nonzero().T

    def weighted(*protocol):
        given = tiny.resolved("boda", *protocol).stages["representation"].penalties["boda"]
        loss = BoDALoss(counts, 4, temperature=given.temperature, smallest_pair=given.smallest_pair)
        loss.refresh([(centroids, domains, labels)])
        return given.weight * loss(centroids[2:3], domains[2:3], labels[2:3])

    assert weighted() < 2 < 15 < weighted("pacs-mlt")


def test_mahalanobis_with_unit_variances_is_euclidean():
    data = Data.random()
    z, plain, scaled = data.inputs.flatten(1), *(BoDALoss(data.counts, 12, mahalanobis=m) for m in (False, True))
    for loss in (plain, scaled):
        loss.refresh([(z, data.domains, data.labels)])
    assert abs(plain(z, data.domains, data.labels) - scaled(z, data.domains, data.labels)) > 1e-4
    scaled.variances.fill_(1)
    assert_close(scaled(z, data.domains, data.labels), plain(z, data.domains, data.labels))


def test_mahalanobis_discounts_the_direction_in_which_pairs_vary():
    data, loss = Data.random(), BoDALoss(Data.random().counts, 2, mahalanobis=True)
    z = torch.randn(len(data.labels), 2, generator=torch.Generator().manual_seed(0)) * torch.tensor([10, 1])
    loss.refresh([(z, data.domains, data.labels)])
    wide, narrow = loss.distances(loss.centroids[0] + torch.eye(2))[:, 0]
    assert narrow > 5 * wide


def test_mahalanobis_is_well_posed_when_every_pair_has_one_image():
    data = Data.random([[1, 1], [1, 1]])
    loss = BoDALoss(data.counts, 12, mahalanobis=True)
    loss.refresh([(data.inputs.flatten(1), data.domains, data.labels)])
    assert (loss.variances == 1).all()


def test_it_is_zero_before_the_first_estimate_and_without_positives():
    for counts, refreshed in [([[5, 3], [2, 4]], False), ([[5, 0], [0, 4]], True)]:
        data, loss = Data.random(counts), BoDALoss(counts, 12)
        z = data.inputs.flatten(1).requires_grad_()
        if refreshed:
            loss.refresh([(z, data.domains, data.labels)])
        value = loss(z, data.domains, data.labels)
        assert value == 0
        assert (torch.autograd.grad(value, z)[0] == 0).all()


def test_samples_of_an_empty_pair_take_part_in_nothing():
    data = Data.random()
    clean = data.inputs.flatten(1), data.domains, data.labels
    stray = torch.full((1, 12), 9.0), torch.tensor([2]), torch.tensor([1])
    values = []
    for batch in (clean, [torch.cat(both) for both in zip(clean, stray, strict=True)]):
        loss = BoDALoss(data.counts, 12)
        loss.refresh([batch])
        values.append(loss(*batch))
    assert_close(*values)


def test_a_pair_that_a_pass_misses_keeps_its_centroid():
    data, loss = Data.random(), BoDALoss(Data.random().counts, 12)
    loss.refresh([(data.inputs.flatten(1), data.domains, data.labels)])
    before = loss.centroids.clone()
    loss.refresh([(torch.ones(1, 12), torch.tensor([0]), torch.tensor([0]))])
    assert_close(loss.centroids[0], 0.2 * before[0] + 0.8)
    assert torch.equal(loss.centroids[1:], before[1:])


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("mahalanobis", [False, True])
def test_in_ones_own_loop_it_brings_a_class_together_across_domains(autocast, mahalanobis):
    data = Data.random([[20, 10, 5], [5, 10, 20]])
    torch.manual_seed(0)
    network, inputs = nn.Linear(12, 8), data.inputs.flatten(1)
    loss = BoDALoss(data.counts.numpy(), 8, mahalanobis=mahalanobis)
    optimizer = torch.optim.Adam(network.parameters(), 0.02)

    def apart():
        """Between domains, relative to between classes."""
        means, _ = naive_statistics(network(inputs).detach(), data)
        pairs = list(itertools.combinations(means, 2))
        same, other = ([F.mse_loss(means[a], means[b]) for a, b in pairs if (a[1] == b[1]) == x] for x in (True, False))
        return torch.stack(same).mean() / torch.stack(other).mean()

    before = apart()
    for _ in range(40):
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            z = network(inputs)
            loss.refresh([(z, data.domains, data.labels)])
            value = loss(z, data.domains, data.labels)
        assert torch.equal(value, loss(z.float(), data.domains, data.labels))
        optimizer.zero_grad()
        value.backward()
        optimizer.step()
    assert apart() < before / 4


class Allocations(TorchDispatchMode):
    """The bytes of every tensor that an operation makes, as if none were ever freed."""

    total = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and not (operation.is_view or operation._schema.is_mutable):
            self.total += result.numel() * result.element_size()
        return result


def test_mahalanobis_at_domainnets_size_is_small_in_memory_and_work():
    torch.manual_seed(0)
    z = torch.randn(6 * 32, 2048, requires_grad=True)
    domains, labels = torch.arange(6).repeat_interleave(32), torch.randint(8, (len(z),))
    with Allocations() as allocated:
        loss = BoDALoss(torch.full((6, 345), 200), 2048, mahalanobis=True)
        loss.refresh([(z, domains, labels)])
        with FlopCounterMode(display=False) as counter:
            loss(z, domains, labels).backward()
    assert 2070 * 2048 * 8 < allocated.total < 10**9
    resnet50_step = len(z) * 3 * 8.2e9  # 4.1 G multiply-adds an image forward, and twice that backward
    assert 0 < counter.get_total_flops() < 0.05 * resnet50_step
    assert z.grad.isfinite().all() and z.grad.any()
