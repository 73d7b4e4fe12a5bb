"""Transforms, heads, losses and reducers against their definitions."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from mdlt_timm.methods.alignment import coral, mmd
from mdlt_timm.models.head import classify
from tests.methods.toy import Data, Toy


def test_mixup_blends_each_domain_with_the_next_of_a_cycle():
    toy = Toy("mixup", settings={"transform.alpha": 2})
    data, cycles = toy.data, set()
    for step in range(6):
        rows, random = data.draw(step), toy.generator(step)
        order, shares = random.permutation(3).tolist(), random.beta(2, 2, 3).tolist()
        following, expected = dict(zip(order, order[1:] + order[:1], strict=True)), 0
        for i, j in following.items():
            blended = shares[i] * data.inputs[rows[i]] + (1 - shares[i]) * data.inputs[rows[j]]
            logits = toy.head.classifier(toy.backbone(blended))
            own, other = (F.cross_entropy(logits, data.labels[rows[d]]).item() for d in (i, j))
            expected += (shares[i] * own + (1 - shares[i]) * other) / 3
        assert toy.step(step)["objective"] == pytest.approx(expected, abs=1e-5)
        cycles.add(following[0])
    assert cycles == {1, 2}


def test_rotation_labels_each_image_with_its_turn_in_any_processes_share():
    toy = Toy("ssp", stage="pretraining")
    rows = toy.data.draw(0, 8)
    images = toy.data.inputs[rows]
    turned, batch = toy.objective.transform(images, toy.data.batch(rows), slice(0, 8))
    assert set(batch.labels.tolist()) == {0, 1, 2, 3}
    for before, after, turns in zip(images.flatten(0, 1), turned.flatten(0, 1), batch.labels, strict=True):
        assert np.array_equal(after, np.rot90(before, turns, (1, 2)))
    half, same = toy.objective.transform(images[:, 4:], toy.data.batch(rows), slice(4, 8))
    assert torch.equal(half, turned[:, 4:]) and torch.equal(same.labels, batch.labels)


def test_rotation_is_learnt_with_four_outputs_whatever_the_classes():
    data = Data.random([[20, 20], [20, 20]])
    data.inputs[:, :, 0, 0] += 6
    toy = Toy("ssp", data=data, stage="pretraining")
    losses = [toy.step(step)["objective"] for step in range(40)]
    assert toy.head.classifier.out_features == 4
    assert losses[0] > 1 and losses[-1] < 0.2


def test_mtl_reads_a_moving_mean_of_its_domain_in_training():
    toy, stored = Toy("mtl", settings={"head.batch_share": 0.6}), torch.zeros(3, 8)
    for step, present in enumerate([[0, 1, 2], [0, 2], [1, 2]]):
        rows, expected = toy.data.draw(step, present=present), []
        for domain, own in zip(present, rows, strict=True):
            z = toy.backbone(toy.data.inputs[own])
            mean = 0.6 * z.mean(0) + 0.4 * stored[domain].clone()
            logits = toy.head.classifier(torch.cat([z, mean.expand_as(z)], 1))
            expected.append(F.cross_entropy(logits, toy.data.labels[own]))
            stored[domain] = mean.detach()
        expected = torch.stack(expected).mean()
        ours = toy.objective(toy.backbone(toy.data.inputs[rows.flatten()]), toy.data.batch(rows)).terms["objective"]
        assert_close(*(torch.autograd.grad(loss, toy.parameters()) for loss in (ours, expected)))
        assert toy.step(step, rows)["objective"] == pytest.approx(expected.item(), abs=1e-5)
        assert_close(toy.head.means, stored)


def test_mtl_reads_the_mean_of_its_domains_images_at_test_time():
    toy = Toy("mtl")
    z, domains = toy.backbone(toy.data.inputs), toy.data.domains
    means = torch.stack([z[domains == domain].mean(0) for domain in domains])
    assert_close(classify(toy.head.fold(), z, domains.numpy()), toy.head.classifier(torch.cat([z, means], 1)))


def test_rsc_mutes_the_most_telling_features_where_that_hurts_most():
    toy = Toy("rsc", width=9)
    rows = toy.data.draw(0)
    batch, z, classifier = toy.data.batch(rows), toy.backbone(toy.data.inputs[rows.flatten()]), toy.head.classifier
    masks, drops = torch.ones_like(z), []
    for i, label in enumerate(batch.labels):
        slope = torch.autograd.grad(classifier(z)[i, label], z)[0][i]
        masks[i, slope.argsort()[-3:]] = 0
        drops.append(classifier(z[i]).softmax(0)[label] - classifier(z[i] * masks[i]).softmax(0)[label])
    masks[torch.stack(drops).argsort()[:-6]] = 1
    ours, theirs = toy.objective(z, batch).terms["objective"], F.cross_entropy(classifier(z * masks), batch.labels)
    assert_close(ours, theirs)
    assert_close(torch.autograd.grad(ours, z), torch.autograd.grad(theirs, z))
    assert ours > F.cross_entropy(classifier(z), batch.labels)
    assert_close(classify(toy.head.fold(), z, batch.domains.numpy()), classifier(z))


@pytest.mark.parametrize("sampler", ["natural", "balanced"])
def test_adjusted_shifts_logits_by_what_the_sampler_draws(sampler):
    toy = Toy("erm", settings={"loss": {"name": "adjusted", "tau": 1.2, "empty": 0.001}, "sampler": sampler})
    logits = torch.tensor([[0.3, -1.0, 2.0, 0.5]], requires_grad=True)
    drawn = [2, 6, 14, 0] if sampler == "natural" else [1, 1, 1, 0]
    odds = [math.exp(logit) * (count + 0.001) ** 1.2 for logit, count in zip(logits[0].tolist(), drawn, strict=True)]
    loss = toy.objective.loss(logits, torch.tensor([1]), torch.tensor([1]))
    assert loss.item() == pytest.approx(-math.log(odds[1] / sum(odds)), rel=1e-5)
    assert 0 < torch.autograd.grad(loss, logits)[0][0, 3] < 1e-4  # the class that the domain lacks is left alone


def test_groupdro_moves_weight_only_among_the_domains_of_the_batch():
    toy, q = Toy("groupdro", settings={"reducer.eta": 0.5}), torch.full((3,), 1 / 3)
    for step, present in enumerate([[0, 1], [1, 2], [0, 1, 2], [0, 2], [0, 1]]):
        rows = toy.data.draw(step, present=present)
        logits = toy.head.classifier(toy.backbone(toy.data.inputs[rows.flatten()])).detach()
        losses = F.cross_entropy(logits, toy.data.labels[rows.flatten()], reduction="none").view(-1, 6).mean(1)
        raised = q[present] * (0.5 * losses).exp()
        before, q[present] = q.clone(), raised / raised.sum() * q[present].sum()
        assert toy.step(step, rows)["objective"] == pytest.approx((raised @ losses / raised.sum()).item(), abs=1e-5)
        assert_close(toy.objective.reducer.log_q.softmax(0), q)
        assert (q > before)[present[losses.argmax()]]


def test_focal_below_gamma_one_has_a_gradient_where_the_model_is_certain():
    loss, logits = Toy("focal", settings={"loss.gamma": 0.5}).objective.loss, torch.tensor([[90.0, 0, 0, 0]])
    zero = torch.tensor([0])
    assert torch.autograd.grad(loss(logits.requires_grad_(), zero, zero), logits)[0].isfinite().all()


def test_coral_and_mmd_keep_their_precision_far_from_the_origin():
    z = torch.randn(2, 16, 64, generator=torch.Generator().manual_seed(0)) + 100
    x, y = z.double()
    assert_close(coral(z), (F.mse_loss(x.mean(0), y.mean(0)) + F.mse_loss(x.T.cov(), y.T.cov())).float())

    def kernel(a, b):
        return sum((-(10.0**power) * (a[:, None] - b).square().sum(2)).exp().mean() for power in range(-3, 4))

    assert_close(mmd(z), (kernel(x, x) + kernel(y, y) - 2 * kernel(x, y)).float())


def test_boda_smdg_and_balanced_softmax_add_up():
    toy = Toy("boda", "smdg", "bsoftmax", settings={"penalties.coral.weight": 0.5})
    terms = [toy.step(step) for step in range(6)][-1]
    assert min(terms.values()) > 0
    weighted = terms["loss"] + 0.5 * terms["coral"] + 0.1 * terms["boda"] + 0.1 * terms["smdg"]
    assert terms["objective"] == pytest.approx(weighted)


def test_a_penalty_may_have_the_name_of_a_modules_attribute():
    assert Toy("erm", settings={"penalties.double": {"name": "coral", "weight": 2}}).step(0)["double"] > 0


def test_a_cosine_head_trains_on_angles_and_folds_without_changing_a_prediction():
    toy, norm = Toy("erm", settings={"head": "cosine"}), None
    for step in range(5):
        now = toy.backbone(toy.data.inputs[toy.data.draw(step).flatten()]).norm(dim=1).mean().item()
        norm = now if norm is None else 0.95 * norm + 0.05 * now
        toy.step(step)
    rows = toy.data.draw(5).flatten()
    z, weights = toy.backbone(toy.data.inputs[rows]), toy.head.classifier.weight
    logits = (8 + 2 * math.log(4)) * F.cosine_similarity(z[:, None], weights, dim=2)
    folded = classify(toy.head.fold(), z, toy.data.domains[rows].numpy())
    assert torch.equal(folded.argmax(1), logits.argmax(1))
    assert_close(folded, logits * z.norm(dim=1, keepdim=True) / norm)
    assert toy.step(5)["loss"] == pytest.approx(F.cross_entropy(logits, toy.data.labels[rows]).item(), abs=1e-5)
