import json
import shlex

import pytest
import yaml

from mdlt_timm.cli import main, train
from mdlt_timm.config.load import load_config
from mdlt_timm.config.recipes import shipped
from mdlt_timm.sweeps.datasets import Dataset
from mdlt_timm.sweeps.grid import expand
from mdlt_timm.sweeps.jobs import first_jobs
from mdlt_timm.sweeps.schema import load_sweep


@pytest.fixture
def printed(mdlt, tmp_path, tiny_shards):
    def run(sweep, *flags, data=(tiny_shards,)):
        text = sweep if isinstance(sweep, str) else yaml.safe_dump(sweep, sort_keys=False)
        (tmp_path / "sweep.yaml").write_text(text)
        places = ["--data", *data] if data else []
        return mdlt("sweep", tmp_path / "sweep.yaml", "--out", tmp_path / "runs", *places, *flags, "--print")

    return run


@pytest.fixture
def configs(printed, monkeypatch):
    """What `mdlt train` makes of each printed command, by folder."""

    def run(*args, **options):
        status, out, error = printed(*args, **options)
        assert status == 0, error
        found = {}

        def read(args):
            flags = {key: x for key, _ in train.FLAGS.values() if (x := getattr(args, key)) is not None}
            flags.pop("init.run", None)
            found[str(args.out).split("/runs/")[1]] = load_config(args.recipes, train.assignments(args.set) | flags)

        monkeypatch.setattr(train, "run", read)
        for line in out.splitlines():
            assert line.startswith("#") or main(shlex.split(line)[1:]) == 0
        return found

    return run


def stage(config):
    return config.stages["representation"]


@pytest.mark.parametrize("name", shipped(["sweeps"]))
def test_every_shipped_sweep_expands_into_valid_configurations(name, tmp_path):
    assert shipped(["sweeps"])[name].read_text().startswith("# ")
    sweep = load_sweep(name, trials=2)
    cells = expand(sweep, {key: Dataset("shards", [*"abc"], x.shards or key, key) for key, x in sweep.data.items()}, {})
    jobs = first_jobs(cells, sweep.seeds, tmp_path)
    assert {cell.method for cell in cells} == sweep.methods.keys()
    assert {cell.data for cell in cells} == sweep.data.keys()
    assert len({job.path for job in jobs}) == len(jobs)
    # No two rows are the same experiment under different names.
    assert len({experiment(cell) for cell in cells}) == len(cells)


def experiment(cell):
    config = load_config(cell.recipes, {**cell.trials[0].fixed, "data.holdout": cell.holdout, "name": ""})
    return cell.dataset.fingerprint, config.model_dump_json()


def test_a_search_over_best_varies_its_learning_rate_and_no_trial_repeats(configs):
    trials = list(configs({"methods": "best", "search": {"trials": 6}}).values())
    assert len({stage(x).optimizer.lr for x in trials}) == len({stage(x).loss.tau for x in trials}) == 6


def test_a_search_with_few_choices_makes_each_trial_once(configs):
    search = {"trials": 12, "ranges": {"optimizer.lr": None, "optimizer.weight_decay": None}}
    assert sorted(stage(x).dropout for x in configs({"methods": "erm", "search": search}).values()) == [0, 0.1, 0.5]


def test_a_held_out_domain_may_be_typed_in_another_case(configs):
    assert list(configs({"methods": "erm", "data": {"a": {"holdout": "Day"}}})) == ["a/erm/without-day/seed-0"]


def test_jobs_are_the_product_of_methods_data_holdouts_and_seeds(configs, tiny_shards, tmp_path):
    data = {"all": {"shards": "tiny"}, "loo": {"shards": "tiny", "holdout": "each", "recipes": "domainbed"}}
    found = configs({"methods": ["erm", "focal crt"], "data": data, "seeds": [3, 7]}, "--steps", 600)
    holdouts = [(), ("day",), ("dusk",), ("night",)]
    wanted = {(name, holdout, seed) for name in ("erm", "focal+crt") for holdout in holdouts for seed in (3, 7)}
    assert {(x.name, tuple(x.data.holdout), x.seed) for x in found.values()} == wanted
    assert {(stage(x).steps, x.data.location) for x in found.values()} == {(600, str(tiny_shards))}
    assert found["loo/erm/without-day/seed-3"].data.resplit == 0.2
    listed = json.loads((tmp_path / "runs" / "sweep.json").read_text())["jobs"]
    assert {(x["method"], tuple(x["holdout"]), x["seed"]) for x in listed if x["phase"] == "final"} == wanted
    assert {x["path"] for x in listed} == found.keys()


def test_common_settings_never_add_a_penalty_or_a_stage(configs):
    common = {"penalties": {"boda": {"weight": 0.3}}, "stages.classifier.steps": 5, "optimizer.lr": 3e-5}
    methods = {"erm": None, "boda": {"set": {"optimizer.lr": 1e-3}}}
    erm, boda = configs({"methods": methods, "set": common}).values()
    assert (list(erm.stages), stage(erm).penalties, stage(erm).optimizer.lr) == (["representation"], {}, 3e-5)
    assert (stage(boda).penalties["boda"].weight, boda.stages["classifier"].steps) == (0.3, 5)
    assert stage(boda).optimizer.lr == 1e-3


def test_a_grid_over_the_data_keeps_the_methods_name(configs):
    methods = {"da": {"recipes": "boda-r", "grid": {"penalties.boda.nu": [0, 1.5]}}}
    found = configs({"methods": methods, "grid": {"data.thin.ratio": [0.1, 0.9]}})
    points = {(x.name, stage(x).penalties["boda"].nu, x.data.thin.ratio) for x in found.values()}
    assert points == {(f"da (nu={nu})", nu, ratio) for nu in (0, 1.5) for ratio in (0.1, 0.9)}


def test_names_survive_the_shell(configs):
    names = ["it's $(true); #1", "007", "../up", "two\nlines: ü", "12E4"]
    found = configs(json.dumps({"methods": {name: {"recipes": "erm"} for name in names}}))
    assert [config.name for config in found.values()] == names
    assert all(".." not in path.split("/") for path in found)


def test_a_search_draws_from_the_ranges_and_spares_what_defines_the_method(configs):
    search = {"trials": 8, "ranges": {"dropout": None, "batch_size": {"choice": [8, 16]}}}
    sweep = {"methods": ["erm", "da"], "recipes": "mdlt", "search": search, "set": {"optimizer.weight_decay": 0.5}}
    found = configs(sweep)
    erm, da = ([x for x in found.values() if x.name == name] for name in ("erm", "da"))
    rates = [stage(x).optimizer.lr for x in da]
    assert rates[0] == 5e-5
    assert len(set(rates)) == 8
    assert all(1e-5 <= rate <= 10**-3.5 for rate in rates)
    assert rates == [stage(x).optimizer.lr for x in erm]
    assert len({stage(x).penalties["boda"].temperature for x in da}) == 8
    assert {(stage(x).penalties["boda"].nu, stage(x).dropout, stage(x).optimizer.weight_decay) for x in da} == {
        (0, 0, 0.5)
    }
    assert {x.batch_size for x in da[1:]} == {8, 16}
    assert configs(sweep) == found


def test_a_search_spares_a_setting_that_is_given_as_a_mapping(configs):
    sweep = {"methods": "erm", "search": {"trials": 3}}
    by_flag = configs(sweep, "--set", "optimizer={lr: 0.5}")
    by_grid = configs({**sweep, "grid": {"optimizer": [{"lr": 0.5}]}})
    assert [stage(x).optimizer.lr for x in (*by_flag.values(), *by_grid.values())] == [0.5] * 6


def test_a_data_sets_setting_beats_the_tops_grid(configs):
    data = {"a": {"shards": "tiny"}, "b": {"shards": "tiny", "set": {"dropout": 0.3}, "holdout": "day"}}
    found = configs({"methods": "erm", "grid": {"dropout": [0.1, 0.2]}, "data": data})
    assert [(stage(x).dropout, x.data.holdout) for x in found.values()] == [(0.1, []), (0.2, []), (0.3, ["day"])]


def test_an_own_part_in_a_grid_lies_beside_the_file_and_its_range_is_checked(printed, tmp_path):
    (tmp_path / "mine.py").write_text("""
from mdlt_timm.methods import Reducer, tunable
class Mine(Reducer):
    class Settings(Reducer.Settings):
        rate: float = tunable(0.5, {"unifrom": [0, 1]})
""")
    sweep = {"methods": "erm", "grid": {"reducer": [{"name": "mine.py:Mine", "rate": 1}]}}
    status, out, _ = printed(sweep)
    assert status == 0 and "/erm/name=Mine,rate=1/seed-0 " in out
    status, _, error = printed(sweep, "--trials", 2)
    assert status == 1 and "`tunable` gives rate" in error and "Did you mean 'uniform'" in error


def test_runs_that_would_be_planned_differently_share_no_stage(printed):
    methods = {"erm": None, "flips": {"recipes": "erm", "set": {"augment.flip": 0.5}}}
    methods["quick"] = {"grid": {"stages.classifier.fit.iterations": [5, 20]}}
    out = printed({"methods": methods, "search": {"trials": 2}})[1]
    assert "--init" not in out and out.count("mdlt train quick") == 2


def test_waves_hold_only_independent_jobs(printed):
    lines = printed({"methods": ["boda", "crt", "erm", "boda-r", "smdg"]})[1].splitlines()
    assert [line if line[0] == "#" else line.split()[2] for line in lines] == [
        *("# wave 1", "erm", "boda-r", "smdg"),
        *("# wave 2", "boda", "crt"),
    ]
    assert [line.partition("--init ")[2].split()[0].split("/")[-2] for line in lines[-2:]] == ["boda-r", "erm"]


def test_shards_are_found_by_name_under_a_folder_or_beside_the_file(configs, tiny_shards, tmp_path):
    (tmp_path / "near").symlink_to(tiny_shards)
    sweeps = {"methods": "erm", "data": {"shards": None, "other": None}}
    assert len(configs(sweeps, data=[tiny_shards.parent, f"other={tiny_shards}"])) == 2
    assert list(configs(sweeps, "--only", "other")) == ["other/erm/seed-0"]
    assert len(json.loads((tmp_path / "runs" / "sweep.json").read_text())["jobs"]) == 2  # --only forgets nothing
    assert configs({"methods": "erm", "data": "near"}, data=None)["near/erm/seed-0"].data.location == str(tiny_shards)
    assert (
        configs({"methods": "erm", "recipes": "demo"}, data=None)["demo/erm/seed-0"].data.location == "builtin:digits"
    )


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({"method": ["erm"]}, "Did you mean 'methods'"),
        ({"methods": ["bodaa"]}, "Did you mean 'boda'"),
        ({"methods": ["erm", "erm"]}, "same name"),
        ({"methods": "erm", "seeds": 0}, "seeds"),
        ({"methods": "erm", "set": {"optimizer.lrr": 1}}, "in stages.representation.optimizer"),
        ({"methods": "erm", "set": {"penalties.boda.nu": 1}}, "no method of this sweep has"),
        ({"methods": "erm", "search": {"trials": 2, "ranges": {"lr": {"log10": [-3, -2]}}}}, "no method of this sweep"),
        ({"methods": "erm", "search": {"ranges": {"optimizer.lr": {}}}}, "one of log10"),
        ({"methods": "erm", "search": {"ranges": {"steps": {"log10": [100, 1000]}}}}, "less than or equal to 30"),
        ({"methods": "erm", "search": {"ranges": {"data.thin.ratio": {"uniform": [0, 1]}}}}, "an easy task"),
        ({"methods": "erm", "set": {"runtime.push": "ada/m"}}, "Use `mdlt push`"),
        ({"methods": "boda", "data": {"a": {"holdout": ["day", ["day", "dusk"]]}}}, "compares domains"),
        ({"methods": "erm", "grid": {"seed": [1, 2]}}, "Use seeds"),
        ({"methods": "erm", "grid": {"dropout": [0.1, 0.1]}}, "share the folder"),
        ({"methods": "erm", "data": {"a": {"holdout": ["nite"]}}}, "Did you mean 'night'"),
        ({"methods": "erm", "data": {"a": {"methods": ["crt"]}}}, "unknown method"),
        ({"methods": "erm", "data": {"a": None, "b": None}}, "Add --data a=SHARDS"),
    ],
)
def test_mistakes_are_found_before_any_job(printed, tmp_path, sweep, message):
    status, out, error = printed(sweep)
    assert (status, out, len(error.splitlines())) == (1, "", 1)
    assert message in error
    assert not (tmp_path / "runs").exists()


def test_a_folder_with_other_files_is_refused(printed, tmp_path):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs" / "thesis.tex").touch()
    assert "holds thesis.tex" in printed({"methods": "erm"})[2]
