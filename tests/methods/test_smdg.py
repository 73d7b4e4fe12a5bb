import copy
import itertools

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from mdlt_timm import SMDGLoss
from mdlt_timm.models.head import classify
from tests.methods.toy import Data, Toy


class NaiveSMDG:
    def __init__(self, gamma=0.3):
        self.gamma, self.stored = gamma, {}

    def __call__(self, z, domains, labels):
        moved = dict(self.stored)
        for d, c in set(zip(domains.tolist(), labels.tolist(), strict=True)):
            mean = z[(domains == d) & (labels == c)].mean(0)
            moved[d, c] = (1 - self.gamma) * moved[d, c] + self.gamma * mean if (d, c) in moved else mean
        present, total = sorted(set(domains.tolist())), 0 * z.sum()
        for i, j in itertools.combinations(present, 2):
            if gaps := [moved[i, c] - moved[j, c] for d, c in moved if d == i and (j, c) in moved]:
                total = total + torch.stack(gaps).square().mean()
        self.stored = {pair: centroid.detach() for pair, centroid in moved.items()}
        return total / len(present)


def test_values_gradients_and_state_equal_a_naive_loop_on_shuffled_batches_of_changing_domains():
    torch.manual_seed(0)
    loss, naive = SMDGLoss(5, 6, 7, gamma=0.4), NaiveSMDG(0.4)
    for present in ([0, 1, 2], [1, 4], [3], [0, 2, 3, 4], [0, 1, 2, 3, 4], [0, 4]):
        domains, labels = torch.tensor(present)[torch.randint(len(present), (14,))], torch.randint(6, (14,))
        z = torch.randn(14, 7, requires_grad=True)
        ours, theirs = loss(z, domains, labels), naive(z, domains, labels)
        loss.commit(z, domains, labels)  # before the backward pass, which must not mind
        assert_close(ours, theirs)
        assert_close(torch.autograd.grad(ours, z), torch.autograd.grad(theirs, z))
        assert {tuple(pair) for pair in loss.seen.nonzero().tolist()} == naive.stored.keys()
        assert_close({pair: loss.centroids[pair] for pair in naive.stored}, naive.stored)


def test_the_recipe_trains_as_a_naive_loop_does():
    toy, naive = Toy("smdg", settings={"penalties.smdg.weight": 2}), NaiveSMDG()
    assert toy.head.projection.out_features == 256
    layers = copy.deepcopy([toy.backbone, toy.head.projection, toy.head.classifier])
    model, data = nn.Sequential(*layers), toy.data
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for step in range(5):
        rows = data.draw(step).flatten()
        domains, labels, z = data.domains[rows], data.labels[rows], model[:2](data.inputs[rows])
        losses, weights = F.cross_entropy(model[2](z), labels, reduction="none"), 1 / data.counts[domains, labels]
        weighted = sum((weights * losses)[domains == d].sum() / weights[domains == d].sum() for d in range(3)) / 3
        objective = weighted + 2 * naive(z, domains, labels)
        optimizer.zero_grad()
        objective.backward()
        optimizer.step()
        assert toy.step(step)["objective"] == pytest.approx(objective.item(), abs=1e-4)
    folded = classify(toy.head.fold(), toy.backbone(data.inputs), data.domains.numpy())
    assert_close(folded, model(data.inputs), atol=1e-3, rtol=0)


@pytest.mark.parametrize("autocast", [False, True])
def test_in_ones_own_loop_it_pulls_a_class_together_across_domains(autocast):
    data = Data.random([[20, 10, 5], [5, 10, 20]])
    torch.manual_seed(0)
    network, loss = nn.Linear(12, 8), SMDGLoss(2, 3, 8)
    optimizer, gaps = torch.optim.SGD(network.parameters(), 0.5), []
    for _ in range(40):
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            z = network(data.inputs.flatten(1))
            expected = copy.deepcopy(loss)
            value = loss(z, data.domains, data.labels)
            loss.commit(z, data.domains, data.labels)
        assert torch.equal(value, expected(z.float(), data.domains, data.labels))
        expected.commit(z.float(), data.domains, data.labels)
        assert torch.equal(loss.centroids, expected.centroids)
        optimizer.zero_grad()
        value.backward()
        optimizer.step()
        gaps.append(F.mse_loss(*loss.centroids))
    assert gaps[-1] < gaps[0] / 10
