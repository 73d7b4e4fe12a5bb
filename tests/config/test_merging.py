import pytest

from mdlt_timm.config.load import load_config
from mdlt_timm.config.merge import combine, gather
from mdlt_timm.config.recipes import dump, parse, shipped
from mdlt_timm.config.schema import MAIN_STAGE
from tests import tiny

METHODS, PROTOCOLS = list(shipped(["methods"])), list(shipped(["benchmarks"]))
HOLDOUT = {"data.holdout": ["a"]}


@pytest.fixture
def recipe(tmp_path):
    def write(text, name="mine.yaml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
        return str(tmp_path / name)

    return write


def stage(*recipes, **overrides):
    return load_config(recipes, {key.replace("__", "."): value for key, value in overrides.items()}).stages[MAIN_STAGE]


def method_of(config):
    return {name: [part.name for _, part in each.parts()] for name, each in config.stages.items()}


@pytest.mark.parametrize("method", METHODS)
def test_every_method_goes_with_every_protocol_and_stays_itself(method):
    alone = load_config([method])
    for protocol in PROTOCOLS:
        config = tiny.resolved(method, protocol, **HOLDOUT)
        assert (config.name, method_of(config)) == (method, method_of(alone)), protocol


@pytest.mark.parametrize(
    "method", [name for name in METHODS if name not in ("best", "quick", "refit")]
)  # they have their own
def test_the_balanced_stage_can_follow_every_method_and_leaves_its_representation_alone(method):
    for recipes in ([method, "crt"], ["crt", method]):
        stages = load_config(recipes).stages
        assert stages[MAIN_STAGE] == stage(method)
        assert list(stages).index("classifier") > list(stages).index(MAIN_STAGE)
        assert (stages["classifier"].trains, stages["classifier"].penalties) == ("head", {})


@pytest.mark.parametrize("backbone", shipped(["backbones"]))
def test_a_backbone_is_no_method_and_beats_a_protocols(backbone):
    for recipes in (["demo", backbone], [backbone, "pacs-mlt", "boda"]):
        config = load_config(recipes)
        assert (config.name, config.model.name) == ("boda", combine(gather(["erm", backbone], {}))["model"]["name"])


def test_losses_and_penalties_of_several_methods_combine():
    config = load_config(["boda", "smdg", "bsoftmax"])
    first, second = config.stages.values()
    assert config.name == "boda+smdg+bsoftmax"
    assert (first.loss.name, first.head.name, set(first.penalties)) == (
        "bsoftmax",
        "bottleneck",
        {"boda", "coral", "smdg"},
    )
    assert second == load_config(["crt"]).stages["classifier"]


def test_a_protocols_schedule_reaches_only_the_methods_that_have_the_penalty():
    assert stage("erm", "domainnet-mlt").penalties == {}
    assert stage("boda", "domainnet-mlt").penalties["boda"].start_step == 3000
    assert stage("erm", "domainnet-mlt", penalties__boda={}).penalties["boda"].start_step == 3000


def test_flags_beat_pins_which_beat_protocols_which_beat_defaults_in_any_order(recipe):
    method = recipe("stages: {representation: {steps: 7}}\ndefaults: {batch_size: 3, seed: 5}")
    for recipes in ([method, "pacs-mlt"], ["pacs-mlt", method]):
        config = load_config(recipes)
        assert (config.stages[MAIN_STAGE].steps, config.batch_size, config.seed) == (7, 24, 5)
        assert stage(*recipes, steps=9).steps == 9


def test_later_files_win_key_by_key(recipe):
    first, second = (
        recipe("optimizer: {lr: 0.1, weight_decay: 0.2}", "a.yaml"),
        recipe("optimizer: {lr: 0.3}", "b.yaml"),
    )
    assert stage("erm", first, second).optimizer.model_dump(include={"lr", "weight_decay"}) == {
        "lr": 0.3,
        "weight_decay": 0.2,
    }
    assert stage("erm", second, first).optimizer.lr == 0.1
    assert load_config(["erm", "pacs-mlt", "digits-mlt"]).batch_size == 64


def test_null_removes_a_penalty_or_a_stage_and_resets_a_setting(recipe):
    without = recipe("penalties: {coral: null}\nstages: {classifier: null}")
    assert list(stage("boda", without, "pacs-mlt").penalties) == ["boda"]
    assert list(load_config(["boda", without]).stages) == [MAIN_STAGE]
    assert "coral" not in stage("boda", without, "coral").penalties
    assert stage("dann", optimizer__betas=None).optimizer.betas is None
    assert stage("boda", "pacs-mlt", penalties__boda__refresh_every=None).penalties["boda"].refresh_every is None


def test_a_part_of_another_name_starts_afresh():
    assert stage("sqrt-reweight", reducer="cbloss").reducer.name == "cbloss"
    assert stage("sqrt-reweight", reducer="reweight").reducer.power == 0.5
    assert stage("da", "pacs-mlt", penalties__boda="smdg").penalties["boda"].name == "smdg"
    assert stage("erm", penalties__x__weight=3, penalties__x__name="mmd").penalties["x"].weight == 3


def test_whichever_of_steps_and_epochs_wins_the_merge_sets_the_length():
    assert stage("erm", "pacs-mlt", epochs=3).steps is None
    assert stage("erm", "smdg-paper", steps=7, data__holdout="a").steps == 7


def test_extends_finds_files_beside_the_one_that_names_them(recipe):
    recipe("extends: focal\nloss: {gamma: 3}", "sub/base.yaml")
    config = load_config([recipe("extends: [sub/base.yaml, crt]\nname: ours")])
    assert (config.name, config.stages[MAIN_STAGE].loss.gamma, len(config.stages)) == ("ours", 3, 2)


def test_the_demo_runs_boda_unless_a_method_is_named(recipe):
    assert load_config(["demo", recipe("steps: 50")]).name == "boda"
    assert list(stage("demo", "focal").penalties) == []


def test_the_papers_ablations_are_settings():
    assert stage("boda", penalties__boda__nu=0).penalties["boda"].nu == 0
    assert stage("smdg", penalties__smdg=None).penalties == {}
    balanced = stage("smdg", "resample", reducer="mean")
    assert (balanced.sampler.name, balanced.reducer.name, list(balanced.penalties)) == ("balanced", "mean", ["smdg"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_as_people_type_and_save_it(tmp_path, encoding):
    text = """---
extends: BoDA  # any case
name: café
model: resnet18
steps: 1_000
batch_size: 016
data: {location: shards, holdout: [007, no, 2021-03-04, 2021-13-45, 12, 1:30]}
optimizer: &adam {lr: 1e-4}
stages: {classifier: {optimizer: {<<: *adam, weight_decay: "0.1"}, keep_head: yes}}
"""
    (tmp_path / "a.yml").write_text(text, encoding=encoding, newline="\r\n")
    config = load_config([str(tmp_path / "a.yml")])
    first, second = config.stages.values()
    assert (config.name, config.model.name, first.steps, config.batch_size) == ("café", "resnet18", 1000, 16)
    assert config.data.holdout == ["007", "no", "2021-03-04", "2021-13-45", "12", "1:30"]
    assert (second.optimizer.lr, second.optimizer.weight_decay, second.keep_head) == (1e-4, 0.1, True)


def test_arguments_for_timm_keep_their_types():
    assert parse("{a: 1e-1, b: 8, c: False, d: avg}", "") == {"a": 0.1, "b": 8, "c": False, "d": "avg"}


def test_one_held_out_domain_needs_no_list():
    assert load_config(["erm"], {"data": "shards", "data.holdout": 12}).data.holdout == ["12"]


@pytest.mark.parametrize("key", ["loss", "loss.name"])
def test_a_flag_for_a_parts_setting_may_come_before_the_flag_that_names_the_part(key):
    loss = load_config(["ldam"], {"loss.gamma": 5, key: "focal"}).stages[MAIN_STAGE].loss
    assert (loss.name, loss.gamma) == ("focal", 5)


def test_names_that_look_like_numbers_are_saved_as_text():
    tree = {"holdout": ["12E4", "1.10", "007", "no", "2020-01-01", "ν"], "lr": 1e-5}
    assert parse(dump(tree), "config.yaml") == tree
