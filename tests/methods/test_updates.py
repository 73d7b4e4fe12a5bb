"""Update rules against plain PyTorch loops."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from tests.methods.toy import Toy

LR = 0.02


def twin(toy):
    return copy.deepcopy(nn.Sequential(toy.backbone, toy.head.classifier))


def descend(loss, *optimizers):
    for optimizer in optimizers:
        optimizer.zero_grad()
    loss.backward()
    for optimizer in optimizers:
        optimizer.step()


def assert_same_weights(ours, theirs):
    assert_close(list(ours), list(theirs), atol=2e-4, rtol=0)


@pytest.mark.parametrize(("name", "adam"), [("adam", torch.optim.Adam), ("adamw", torch.optim.AdamW)])
def test_mldg_with_three_domains(name, adam):
    toy = Toy("mldg", settings={"update.beta": 0.7, "optimizer.name": name, "optimizer.weight_decay": 0.3})
    model, data = twin(toy), toy.data
    optimizer = adam(model.parameters(), LR, weight_decay=0.3)
    for step in range(5):
        rows, order = data.draw(step), toy.generator(step).permutation(3).tolist()
        gradients, objective = [torch.zeros_like(p) for p in model.parameters()], 0
        for i, j in zip(order, order[1:] + order[:1], strict=True):
            inner = copy.deepcopy(model)
            loss_i = F.cross_entropy(inner(data.inputs[rows[i]]), data.labels[rows[i]])
            descend(loss_i, adam(inner.parameters(), LR, weight_decay=0.3))
            loss_j = F.cross_entropy(inner(data.inputs[rows[j]]), data.labels[rows[j]])
            outer = torch.autograd.grad(loss_j, list(inner.parameters()))
            for total, parameter, gradient in zip(gradients, inner.parameters(), outer, strict=True):
                total += (parameter.grad + 0.7 * gradient) / 3
            objective += (loss_i + 0.7 * loss_j).item() / 3
        for parameter, gradient in zip(model.parameters(), gradients, strict=True):
            parameter.grad = gradient
        optimizer.step()
        assert toy.step(step)["objective"] == pytest.approx(objective, abs=1e-4)
    assert_same_weights(toy.parameters(), model.parameters())


@pytest.mark.parametrize("recipe", ["erm", "mldg", "fish", "sagnet"])
def test_parts_are_committed_once_a_step_with_the_whole_batch(recipe):
    toy, seen = Toy(recipe), []
    toy.objective.loss.commit = seen.append
    toy.step(0)
    (out,) = seen
    assert (len(out.z), len(out.batch.labels), len(out.domain_losses)) == (18, 18, 3)
    losses = F.cross_entropy(out.logits, out.batch.labels, reduction="none")
    assert_close(out.domain_losses, losses.view(3, 6).mean(1))


@pytest.mark.parametrize(
    ("recipe", "slope", "turns"), [("dann", 0, 1), ("dann", 3, 2), ("cdann", 0, 1), ("cdann", 3, 1)]
)
def test_dann(recipe, slope, turns):
    given = {"update.weight": 0.6, "update.gradient_penalty": slope, "update.discriminator_steps": turns}
    toy = Toy(recipe, settings=given)
    model, data, rule = twin(toy), toy.data, toy.engine.update
    mlp = nn.Sequential(nn.Linear(8, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 3))
    mlp.load_state_dict(rule.discriminator.state_dict())
    adversary = nn.ModuleList([mlp, *([copy.deepcopy(rule.embedding)] if recipe == "cdann" else [])])
    optimizers = [torch.optim.Adam(player.parameters(), LR, (0.5, 0.9)) for player in (model, adversary)]
    for step in range(6):
        rows = data.draw(step).flatten()
        z, labels = model[0](data.inputs[rows]), data.labels[rows]
        seen = z + adversary[1](labels) if recipe == "cdann" else z
        losses = F.cross_entropy(mlp(seen), data.domains[rows], reduction="none")
        loss = (losses / (labels.bincount()[labels] * 4)).sum() if recipe == "cdann" else losses.mean()
        loss = loss + slope * torch.autograd.grad(losses.sum(), seen, create_graph=True)[0].square().sum(1).mean()
        if step % (1 + turns) == 0:
            descend(F.cross_entropy(model[1](z), labels) - 0.6 * loss, optimizers[0])
        else:
            descend(loss, optimizers[1])
        assert toy.step(step)["discriminator"] == pytest.approx(loss.item(), rel=1e-3)
    assert_same_weights(toy.parameters(), model.parameters())


@pytest.mark.parametrize("recipe", ["dann", "cdann"])
def test_the_model_raises_the_discriminators_loss_and_the_discriminator_lowers_it(recipe):
    toy = Toy(recipe, settings={"update.weight": 1e4, "optimizer.lr": 1e-3})
    rows = toy.data.draw(0)
    before, after_model, after_discriminator = (toy.step(step, rows)["discriminator"] for step in range(3))
    assert before < after_model > after_discriminator


def restyled(z, what):
    mean, variance = z.mean(1, keepdim=True), z.var(1, keepdim=True)
    content, other = (z - mean) / (variance + 1e-5).sqrt(), torch.randperm(len(z))
    if what == "content":
        return content[other].detach() * (variance + 1e-5).sqrt() + mean
    share = torch.rand(len(z), 1)
    mean, variance = (share * x + (1 - share) * x[other] for x in (mean, variance))
    return content * (variance + 1e-5).sqrt() + mean


def test_sagnet():
    toy = Toy("sagnet")
    (backbone, classifier), style, data = twin(toy), copy.deepcopy(toy.engine.update.style), toy.data
    adam = {network: torch.optim.Adam(network.parameters(), LR) for network in (backbone, classifier, style)}
    for step in range(5):
        rows = data.draw(step).flatten()
        inputs, labels = data.inputs[rows], data.labels[rows]
        toy.reseed(step, 1)
        losses = {"objective": F.cross_entropy(classifier(restyled(backbone(inputs), "style")), labels)}
        descend(losses["objective"], adam[backbone], adam[classifier])
        toy.reseed(step, 2)
        losses["style"] = F.cross_entropy(style(restyled(backbone(inputs), "content")), labels)
        descend(losses["style"], adam[style])
        losses["adversary"] = -style(restyled(backbone(inputs), "content")).log_softmax(1).mean()
        descend(0.1 * losses["adversary"], adam[backbone])
        terms = toy.step(step)
        assert [terms[name] for name in losses] == pytest.approx([loss.item() for loss in losses.values()], abs=1e-4)
    ours = [*toy.parameters(), *toy.engine.update.style.parameters()]
    assert_same_weights(ours, [parameter for network in adam for parameter in network.parameters()])


def test_sagnets_adversary_makes_the_style_heads_output_uniform():
    # With a classifier of zeros and heads that cannot move, the adversary alone moves the backbone.
    toy = Toy("sagnet", settings={"optimizer.head_lr_scale": 1e-20})
    nn.init.zeros_(toy.head.classifier.weight)
    nn.init.normal_(toy.engine.update.style.weight)
    excess = [toy.step(step)["adversary"] - math.log(4) for step in range(40)]
    assert 0 < excess[-1] < excess[0] / 3
