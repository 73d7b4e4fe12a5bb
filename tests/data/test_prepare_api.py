"""`mdlt_timm.prepare` is `mdlt prepare`: the same manifest and the same bytes."""

import argparse
import hashlib
import inspect
from pathlib import Path

import pytest

import mdlt_timm
from mdlt_timm.cli.prepare import add_arguments
from mdlt_timm.data.benchmarks.official import BENCHMARKS
from mdlt_timm.data.prepare.dispatch import COLUMN_FLAGS
from mdlt_timm.data.prepare.settings import PrepareSettings
from mdlt_timm.errors import UserError
from tests.data.pictures import tree


@pytest.fixture(autouse=True)
def sources(tmp_path, monkeypatch):
    """`photos`, a table of them with odd column names, and PACS.csv, which stands in for the published one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MDLT_CACHE", str(tmp_path / "cache"))
    paths = tree(Path("photos"), {f"{domain}/{name}": 9 for domain in ("art", "photo") for name in ("cat", "dog")})
    own, published = ["picture,camera,animal,visit"], ["env,label,path,split"]
    for number, path in enumerate(paths):
        domain, name, _ = path.split("/")
        own.append(f"{path},{domain},{name},{number % 18}")
        published.append(f"{domain},{int(name == 'dog')},{path},{('train', 'val', 'test')[number % 3]}")
    Path("own.csv").write_text("\n".join(own))
    Path("PACS.csv").write_bytes(content := "\n".join(published).encode())
    blob = hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
    split = BENCHMARKS["pacs-mlt"].split._replace(git_blob=blob, url="")
    monkeypatch.setitem(BENCHMARKS, "pacs-mlt", BENCHMARKS["pacs-mlt"]._replace(split=split, images=[]))


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


TABLE = "own.csv --root photos --image-column picture --domain-column camera --label-column animal --group visit"
FLAGS = {"image_column": "picture", "domain_column": "camera", "label_column": "animal", "group": "visit"}
ROLES = {"path": "picture", "domain": "camera", "label": "animal", "group": "visit"}


@pytest.mark.parametrize(
    ("arguments", "source", "keywords", "described"),
    [
        ("photos --size 8 --zero-shot art/cat", Path("photos"), {"size": 8, "zero_shot": ["art/cat"]}, "photos"),
        (TABLE, "own.csv", {"root": "photos", **FLAGS}, "photos"),
        (TABLE, "own.csv", {"root": "photos", "columns": ROLES}, "photos"),
        ("pacs-mlt photos", ["pacs-mlt", "photos"], {"split_file": "PACS.csv"}, "official pacs-mlt"),
        ("pacs-mlt --root photos", "pacs-mlt", {"root": "photos", "split_file": ["PACS.csv"]}, "official pacs-mlt"),
        ("photos", "photos", {"split_file": Path("PACS.csv")}, "official pacs-mlt"),
        ("photos --resplit", "photos", {"split_file": "PACS.csv", "resplit": True}, "pacs-mlt"),
    ],
)
def test_the_function_writes_what_the_command_does(mdlt, arguments, source, keywords, described):
    table = ["--split-file", "PACS.csv"] if "split_file" in keywords else []
    assert mdlt("prepare", *arguments.split(), *table, "--out", "command", "--workers", 1)[0] == 0
    manifest = mdlt_timm.prepare(source, "function", workers=1, **keywords)
    assert "official " * manifest.official_split + manifest.name == described
    assert contents("function") == contents("command")


def test_every_flag_is_a_keyword():
    add_arguments(parser := argparse.ArgumentParser(add_help=False))
    flags = {flag[2:].replace("-", "_") for action in parser._actions for flag in action.option_strings}
    assert flags <= {*inspect.signature(mdlt_timm.prepare).parameters, *COLUMN_FLAGS, *PrepareSettings.model_fields}


def test_a_path_is_a_folder_even_with_a_benchmarks_name():
    Path("photos").rename("pacs-mlt")
    assert not mdlt_timm.prepare(Path("pacs-mlt"), "out", workers=1).official_split
    with pytest.raises(UserError, match="Did you mean 'pacs-mlt'"):
        mdlt_timm.prepare("pax-mlt", "other")
