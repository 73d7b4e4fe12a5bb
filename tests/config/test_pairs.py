"""Any two shipped recipes, in either order, do all that each does alone or are refused."""

from functools import cache

import pytest

from mdlt_timm.config import merge, recipes
from mdlt_timm.config.load import load_config
from mdlt_timm.config.recipes import flatten, shipped
from mdlt_timm.errors import UserError
from tests import tiny
from tests.methods.toy import Toy

NAMES, METHODS = list(shipped()), list(shipped(["methods"]))
MAIN = "stages.representation."


@pytest.fixture(autouse=True)
def each_file_parsed_once(monkeypatch):
    read = cache(recipes.read)
    monkeypatch.setattr(merge, "read", lambda file: dict(read(file)))
    monkeypatch.setattr(recipes, "shipped", cache(recipes.shipped))


def settings(*names, **more):
    """Flat, or the message of a refusal."""
    names = names if set(names) & {*METHODS} else ("erm", *names)
    try:
        config = load_config(names, {"data.holdout": ["a"], **more})
    except UserError as error:
        return str(error)
    return {**flatten(config.model_dump(exclude={"name"})), "stages": list(config.stages)}


def doings(name):
    """What a recipe changes about plain ERM, as seen from outside the merge."""
    plain = settings("erm")
    return {key: value for key, value in settings(name).items() if plain.get(key) != value and key != "stages"}


def keys(name, lowest):
    layers = merge.gather([name, "erm"], {})
    return {key for layer in layers if layer.rank >= lowest for key in flatten(layer.tree)}


@pytest.mark.parametrize("first", NAMES)
def test_every_pair_in_both_orders(first):
    for second in NAMES[NAMES.index(first) + 1 :]:
        both, reverse = settings(first, second), settings(second, first)
        if isinstance(both, str) or isinstance(reverse, str):
            assert isinstance(both, str) and isinstance(reverse, str), second
            assert "clash at " in both or both.startswith("stage "), both
            # A method goes with any protocol or backbone, and these with each other.
            assert any({first, second} <= {*shipped([kind])} for kind in recipes.KINDS), both
            continue
        assert both == reverse, second
        for ours, theirs in ((first, second), (second, first)):
            lost = {key for key, value in doings(ours).items() if both.get(key) != value}
            # Only a default or a protocol's value gives way, and only to a recipe that speaks of that very key.
            assert lost <= keys(theirs, merge.Rank.defaults) - keys(ours, merge.Rank.pinned), (ours, theirs)
            assert set(settings(ours)["stages"]) <= set(both["stages"])


def test_coral_counts_where_it_is_named_and_costs_nothing_where_it_is_not():
    for names in (("boda", "coral"), ("coral", "boda"), ("boda", "pacs-mlt")):
        assert settings(*names)[f"{MAIN}penalties.coral.weight"] == 1
    terms = Toy("boda", "coral").step(0)
    assert terms["objective"] == pytest.approx(terms["loss"] + terms["coral"]) and terms["coral"] > 0
    assert "coral" not in Toy("boda").step(0)
    assert tiny.resolved("boda", batch_size=1).batch_size == 1


def test_a_backbone_that_best_has_anyway_changes_nothing():
    assert settings("best", "dinov2-small") == settings("best")
    assert settings("boda", "dinov2-small")[f"{MAIN}optimizer.layer_decay"] == 0.8


def test_adapters_get_the_whole_rate():
    assert settings("dinov2-large-lora", "best")[f"{MAIN}optimizer.no_batchnorm_scale"] == 1


def test_a_parent_applies_once():
    merged = settings("boda", "domainnet-mlt", "domainbed")
    keys = (f"{MAIN}steps", f"{MAIN}penalties.boda.start_step", f"{MAIN}penalties.boda.refresh_every", "data.resplit")
    assert [merged[key] for key in keys] == [15001, 3000, 2000, 0.2]


@pytest.mark.parametrize("name", ["best", "dann", "pacs-mlt", "resnet18", "dinov2-large-lora"])
def test_a_users_file_beats_a_shipped_one_in_either_order(name, tmp_path):
    mine = tmp_path / "mine.yaml"
    mine.write_text("optimizer: {lr: 0.123, betas: [0.1, 0.2]}\nmodel: resnet26")
    for merged in (settings(str(mine), name), settings(name, str(mine))):
        assert merged["model.name"] == "resnet26"
        assert (merged[f"{MAIN}optimizer.lr"], merged[f"{MAIN}optimizer.betas"]) == (0.123, (0.1, 0.2))


def test_a_clash_is_found_through_a_users_file_and_settled_by_its_key(tmp_path):
    files = {"both": "extends: [focal, ldam]", "settled": "extends: [focal, ldam]\nloss: ce", "a": "loss: focal"}
    for name, text in {**files, "b": "loss: ldam"}.items():
        (tmp_path / name).write_text(text)
    assert "focal and ldam clash" in settings(str(tmp_path / "both"))
    assert "a and b clash at stages.representation.loss" in settings(str(tmp_path / "a"), str(tmp_path / "b"))
    assert settings(str(tmp_path / "settled"))[f"{MAIN}loss.name"] == "ce"
    assert settings("erm", "digits-mlt", "domainnet-mlt", batch_size=5)["batch_size"] == 5
