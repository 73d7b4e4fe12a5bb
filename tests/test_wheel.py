"""The wheel works where there is no checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("hatchling", reason="building the wheel needs hatchling, from the dev extra")

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Built and installed with no network."""
    folder = tmp_path_factory.mktemp("site")
    offline = ["--no-build-isolation", "--no-deps", "--no-index", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, "--target", folder, ROOT], check=True)
    return folder


def python(site, *arguments):
    environment = {**os.environ, "PYTHONPATH": str(site)}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=site.parent, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def files(folder, *suffixes):
    return {file.relative_to(folder) for suffix in suffixes for file in folder.rglob(f"*.{suffix}")}


def test_it_holds_every_module_template_and_recipe(site):
    assert files(site / "mdlt_timm", "py", "html") == files(ROOT / "mdlt_timm", "py", "html")
    assert files(site / "mdlt_timm/recipes", "yaml") == files(ROOT / "recipes", "yaml")
    assert files(site, "html") and files(site, "yaml")
    assert not (site / "tests").exists() and not (site / "tools").exists()


def test_its_command_lists_the_recipes(site):
    listed = python(site, site / "bin/mdlt", "recipes").split()
    recipes = {file.stem for file in (ROOT / "recipes").glob("*/*.yaml")}  # what lies beside the folders is included
    assert "boda" in recipes and recipes <= set(listed)


def test_it_loads_a_configuration_from_its_own_recipes(site):
    code = """
from mdlt_timm.config import load, recipes
print(recipes.FOLDER, *load.load_config(["boda", "pacs-mlt"], {}).stages, sep="\\n")
"""
    assert python(site, "-c", code).splitlines() == [str(site / "mdlt_timm/recipes"), "representation", "classifier"]
