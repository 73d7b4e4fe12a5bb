"""Recipes against their papers' equations, written image by image and trained with plain PyTorch."""

import copy
from functools import partial

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from tests.methods.toy import COUNTS, Toy

LR, STEPS, ANNEAL = 0.02, 6, 3


def mean(values):
    values = list(values)
    return sum(values) / len(values)


def cross_entropy(logits, label):
    return logits.logsumexp(0) - logits[label]


def risk(images):
    return mean(cross_entropy(*image) for image in images)


def outputs(model, data, rows):
    """(logits, label) of each image."""
    return [(model(data.inputs[row][None])[0], int(data.labels[row])) for row in rows]


def twin(toy):
    model = copy.deepcopy(nn.Sequential(toy.backbone, toy.head.classifier))
    return model, torch.optim.Adam(model.parameters(), LR)


def descend(loss, optimizer):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def assert_trains_as(toy, objective, *, fresh_adam_at=None):
    """`objective(domains, step)` is given the (logits, label) of each image of each domain."""
    model, optimizer = twin(toy)
    for step in range(STEPS):
        if step == fresh_adam_at:
            optimizer = torch.optim.Adam(model.parameters(), LR)
        loss = objective([outputs(model, toy.data, rows) for rows in toy.data.draw(step)], step)
        descend(loss, optimizer)
        assert toy.step(step)["objective"] == pytest.approx(loss.item(), rel=1e-4)
    assert_close(toy.parameters(), list(model.parameters()), atol=2e-4, rtol=0)


@pytest.mark.parametrize(
    ("settings", "largest", "scale"), [({}, 0.5, 30), ({"loss.max_margin": 0.2, "loss.scale": 10}, 0.2, 10)]
)
def test_ldam(settings, largest, scale):
    def loss(counts, logits, label):
        margin = largest * (min(count for count in counts if count) / counts[label]) ** 0.25
        return cross_entropy(scale * (logits - margin * torch.eye(len(logits))[label]), label)

    def objective(domains, _):
        return mean(loss(counts, *image) for counts, images in zip(COUNTS, domains, strict=True) for image in images)

    assert_trains_as(Toy("ldam", settings=settings), objective)


def inverse_effective_number(beta, count):
    return 1 / sum(beta**n for n in range(count))


@pytest.mark.parametrize(
    ("recipe", "settings", "weight"),
    [
        ("cbloss", {}, partial(inverse_effective_number, 0.9999)),
        ("cbloss", {"reducer.beta": 0.9}, partial(inverse_effective_number, 0.9)),  # the default is almost 1/N
        ("sqrt-reweight", {}, lambda count: count**-0.5),
    ],
)
def test_reweighting(recipe, settings, weight):
    def weighted(counts, images):
        total = sum(weight(counts[label]) * cross_entropy(logits, label) for logits, label in images)
        return total / sum(weight(counts[label]) for _, label in images)

    assert_trains_as(Toy(recipe, settings=settings), lambda domains, _: mean(map(weighted, COUNTS, domains)))


def irm(domains):
    def slope(images):
        scale = torch.ones((), requires_grad=True)
        scaled = [(scale * logits, label) for logits, label in images]
        return torch.autograd.grad(risk(scaled), scale, create_graph=True)[0]

    return mean(slope(images[0::2]) * slope(images[1::2]) for images in domains)


def vrex(domains):
    return mean((risk(images) - mean(map(risk, domains))) ** 2 for images in domains)


@pytest.mark.parametrize(("penalty", "weight"), [(irm, 100), (vrex, 10)])
def test_annealed_penalties(penalty, weight):
    def objective(domains, step):
        return mean(map(risk, domains)) + (weight if step >= ANNEAL else 1) * penalty(domains)

    toy = Toy(penalty.__name__, settings={f"penalties.{penalty.__name__}.anneal_step": ANNEAL})
    assert_trains_as(toy, objective, fresh_adam_at=ANNEAL)


@pytest.mark.parametrize(("settings", "meta_lr"), [({}, 0.5), ({"update.meta_lr": 0.1}, 0.1)])
def test_fish(settings, meta_lr):
    toy = Toy("fish", settings=settings)
    model, optimizer = twin(toy)
    for step in range(STEPS):
        start, losses = copy.deepcopy(model), []
        for rows in toy.data.draw(step):
            losses.append(risk(outputs(model, toy.data, rows)))
            descend(losses[-1], optimizer)
        for inner, before in zip(model.parameters(), start.parameters(), strict=True):
            inner.data = before.data + meta_lr * (inner.data - before.data)
        assert toy.step(step)["objective"] == pytest.approx(mean(losses).item(), rel=1e-4)
    assert_close(toy.parameters(), list(model.parameters()), atol=2e-4, rtol=0)
