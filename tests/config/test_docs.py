"""The reference pages keep up with the settings."""

import re

from mdlt_timm.config.load import load_config
from mdlt_timm.config.plugins import shipped_parts
from mdlt_timm.config.recipes import flatten, shipped
from mdlt_timm.config.schema import MAIN_STAGE, SLOTS
from tests.launching import ROOT

PARTS = shipped_parts()
RECIPES, METHODS = ((ROOT / "docs" / name).read_text(encoding="utf-8") for name in ("recipes.md", "methods.md"))


def test_every_key_and_part_is_listed():
    config = load_config(["erm"], {"model.lora": {}}).model_dump()
    stage = {key: value for key, value in config.pop("stages")[MAIN_STAGE].items() if key not in SLOTS}
    names = [*flatten(config), *flatten(stage), *SLOTS, *(name for slot in PARTS.values() for name in slot)]
    assert [name for name in names if f"`{name}`" not in RECIPES and name != "init"] == []


def test_every_protocol_and_every_setting_of_a_part_is_described():
    settings = {key for slot in PARTS.values() for part in slot.values() for key in part.Settings.model_fields} - {
        "name"
    }
    names = sorted({*settings, *shipped(["benchmarks"])} - {"demo"})
    assert [name for name in names if not re.search(rf"[`.]{name}`", METHODS)] == []


def test_the_opening_example_does_what_its_comments_say(tmp_path):
    (tmp_path / "mine.yaml").write_text(re.search(r"```yaml\n(.*?)```", RECIPES, re.DOTALL)[1])
    first, second = load_config([str(tmp_path / "mine.yaml")]).stages.values()
    assert (list(first.penalties), first.penalties["boda"].nu, second.steps) == (["boda", "smdg"], 1, 3001)
