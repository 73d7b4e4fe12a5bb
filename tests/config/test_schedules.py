"""The protocols' published values, and the lengths that follow the data where no protocol pins them."""

import pytest

from mdlt_timm.config.recipes import shipped
from mdlt_timm.config.schema import MAIN_STAGE
from mdlt_timm.errors import UserError
from tests import tiny


def followed(*recipes, **overrides):
    config = tiny.resolved(*recipes, **{"data.holdout": ["a"], **overrides})
    return config, config.stages[MAIN_STAGE]


@pytest.mark.parametrize(
    ("protocol", "batch", "steps", "validation", "resplit", "boda", "shots"),
    [
        ("vlcs-mlt", 24, 5001, 100, None, (500, 120), (100, 20)),
        ("pacs-mlt", 24, 5001, 100, None, (500, 120), (100, 20)),
        ("officehome-mlt", 24, 5001, 100, None, (500, 120), (60, 20)),
        ("terrainc-mlt", 24, 5001, 100, None, (500, 120), (100, 25)),
        ("domainnet-mlt", 32, 15001, 300, None, (3000, 2000), (100, 20)),
        ("domainbed", 32, 5001, 300, 0.2, (500, 120), (100, 20)),
        ("domainbed-domainnet", 32, 5001, 1000, 0.2, (3000, 2000), (100, 20)),
    ],
)
def test_the_resnet50_protocols(protocol, batch, steps, validation, resplit, boda, shots):
    config, stage = followed("boda", protocol)
    model, optimizer, ours, augment = config.model, stage.optimizer, stage.penalties["boda"], config.augment
    assert (model.name, model.pretrained, model.image_size, model.batchnorm) == (
        "resnet50.tv_in1k",
        True,
        224,
        "frozen",
    )
    assert (optimizer.name, optimizer.lr, optimizer.weight_decay, stage.schedule.name) == ("adam", 5e-5, 0, "constant")
    assert (config.batch_size, stage.steps, stage.validate_every) == (batch, steps, validation)
    assert (config.data.resplit, config.data.shots.many, config.data.shots.few) == (resplit, *shots)
    assert (augment.crop_area, augment.flip, augment.jitter, augment.greyscale) == (0.7, 0.5, 0.3, 0.1)
    assert (ours.start_step, ours.refresh_every) == boda
    assert (ours.nu, ours.temperature, ours.weight, ours.momentum) == (0.5, 1, 0.1, 0.2)
    assert stage.penalties["coral"].weight == 1
    assert followed("irm", protocol)[1].penalties["irm"].anneal_step == 500


@pytest.mark.parametrize(("protocol", "lr", "thinned"), [("smdg-paper", 2e-4, 2), ("smdg-paper-officehome", 3e-3, 15)])
def test_the_smdg_papers_protocols(protocol, lr, thinned):
    config, stage = followed("smdg", protocol)
    epoch, schedule = 1500 // 64, stage.schedule
    assert (config.model.name, config.model.batchnorm, config.batch_size) == ("resnet18.tv_in1k", "train", 64)
    assert (stage.steps, stage.optimizer.lr, stage.optimizer.weight_decay) == (180 * epoch, lr, 1e-5)
    assert (schedule.name, schedule.decay_rate, schedule.min_lr) == ("step", 0.95, 5e-5)
    assert round(schedule.decay_every * stage.steps) == 5 * epoch
    assert (config.augment.jitter, config.augment.greyscale, config.data.thin.classes) == (0, 0, thinned)
    assert (stage.penalties["smdg"].weight, stage.penalties["smdg"].gamma) == (0.1, 0.3)


def test_the_digits_protocol():
    config, stage = followed("erm", "digits-mlt")
    assert (config.model.image_size, config.model.pretrained, config.batch_size) == (28, False, 64)
    assert stage.optimizer.lr == 1e-3
    assert config.augment.crop_area == 1 and config.augment.flip == config.augment.jitter == 0


def test_the_length_follows_the_data():
    assert [followed("erm", sizes=[n] * 4)[1].steps for n in (5, 2400, 10**6)] == [301, 2001, 15001]


@pytest.mark.parametrize("steps", [6, 11, 301, 5001, 10**5])
@pytest.mark.parametrize("size", [5, 2400, 10**6])
def test_schedules_follow_the_steps(steps, size):
    _, stage = followed("boda", "vrex", sizes=[size] * 4, val=size, steps=steps)
    boda = stage.penalties["boda"]
    assert max(boda.first_step(), stage.penalties["vrex"].anneal_step) <= steps / 5
    assert len(range(boda.refresh_every, steps, boda.refresh_every)) >= 5
    assert len(range(stage.validate_every, steps, stage.validate_every)) >= 3
    if size == 2400 and steps > 5000:
        assert boda.refresh_every * 4 * 24 == 2 * 4 * size  # two passes


def test_what_a_recipe_pins_does_not_follow_the_steps():
    config, stage = followed("boda", "pacs-mlt", steps=1001)
    assert (stage.validate_every, stage.penalties["boda"].refresh_every) == (100, 120)
    assert config.stages["classifier"].steps == 1501


def test_a_stage_without_a_length_is_as_long_as_the_representation():
    assert followed("ssp", steps=77)[0].stages["pretraining"].steps == 77
    assert followed("ssp", "pacs-mlt")[0].stages["pretraining"].steps == 5001


def test_a_start_beyond_a_length_that_follows_the_data_is_refused():
    with pytest.raises(UserError, match="boda would start at step 400, but the stage has 301"):
        followed("boda", sizes=[5, 5], **{"penalties.boda.start_step": 400})


@pytest.mark.parametrize("method", shipped(["methods"]))
def test_with_one_domain_cross_domain_methods_say_why_they_cannot_work(method):
    cross_domain = "boda boda-r boda-m boda-m-r da smdg coral mmd groupdro irm vrex mixup mldg fish dann cdann"
    if method in cross_domain.split():
        with pytest.raises(UserError, match="compares domains, but each batch would hold only one"):
            followed(method, sizes=[500])
    else:
        assert all(stage.steps and stage.validate_every for stage in followed(method, sizes=[500])[0].stages.values())


def test_a_long_tail_method_learns_from_one_domain(tmp_path):
    shards = tiny.make_shards(tmp_path, {"day": tiny.TRAIN["day"]})
    results = tiny.train("bsoftmax", data=shards, out=tmp_path / "run", steps=31, batch_size=8)
    assert results["test"]["mean"] == results["test"]["domains"]["day"] > 50
