"""The shard folder: readable by stock tools, reproducible, all or nothing, and never at the cost of a user's file."""

import io
import json
import os
import shutil
import signal
import subprocess
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import pytest
from PIL import Image

from mdlt_timm.data.prepare import convert, prepare
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.errors import UserError
from tests.data.pictures import count_decodes, encoded, jpegs, picture, put, refusal, rows, tree

FLAGS = ["--shard-size", "8", "--workers", "2"]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prepare") / "pets"
    tree(folder, {"art/cat": 40, "art/dog": 20, "photo/cat": 9, "photo/dog": 12})
    put(folder, "photo/dog/grey.v2.png", encoded(picture("grey").convert("L"), "PNG"))
    return folder


@pytest.fixture(scope="module")
def made(source):
    prepare(source, source.parent / "made", shard_size=8, workers=1)
    return source.parent / "made"


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def in_split(made, split):
    return {path: row for path, row in rows(made).items() if row[2] == split}


def test_stock_webdataset_reads_the_shards_in_the_order_of_the_index(made):
    import webdataset

    manifest, stored = Shards(str(made)).manifest, jpegs(made)
    samples = list(webdataset.WebDataset([str(made / shard.name) for shard in manifest.shards], shardshuffle=False))
    assert [int(sample["__key__"]) for sample in samples] == list(range(82))
    for sample, (path, (domain, label, split)) in zip(samples, rows(made).items(), strict=True):
        assert json.loads(sample["json"]) == {"path": path, "domain": domain, "class": label}
        assert (sample["jpg"], manifest.classes[int(sample["cls"])]) == (stored[path], label)
        assert Path(sample["__url__"]).name.startswith(split)


def test_stock_datasets_reads_the_shards(made, tmp_path):
    import datasets

    loaded = datasets.load_dataset("webdataset", data_dir=str(made), cache_dir=str(tmp_path))
    stored = jpegs(made)
    for name, split in (("train", "train"), ("validation", "val"), ("test", "test")):
        assert {row["json"]["path"] for row in loaded[name]} == in_split(made, split).keys()
    for row in loaded["train"]:
        assert row["jpg"].tobytes() == Image.open(io.BytesIO(stored[row["json"]["path"]])).tobytes()


@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_timm_reads_the_shards(made, split):
    from timm.data import create_dataset

    dataset = create_dataset("wds/", root=str(made), split=split, batch_size=1)
    read = Counter((image.mode, ["cat", "dog"][label]) for image, label in dataset)
    assert read == Counter(("RGB", label) for _, label, _ in in_split(made, split).values())


def test_the_bytes_depend_on_neither_place_nor_workers_and_name_no_local_path(source, made, tmp_path, mdlt):
    shutil.copytree(source, tmp_path / "pets")
    assert mdlt("prepare", tmp_path / "pets", "--out", tmp_path / "out", *FLAGS)[0] == 0
    assert files(tmp_path / "out") == files(made)
    assert not any(str(source.parent).encode() in content for content in files(made).values())


def test_the_fingerprint_covers_paths(source, made, tmp_path):
    shutil.copytree(source, tmp_path / "pets")
    (tmp_path / "pets/art/cat/000.jpg").rename(tmp_path / "pets/art/cat/000.jpeg")
    renamed = prepare(tmp_path / "pets", tmp_path / "out", shard_size=8)
    assert renamed.fingerprint != Shards(str(made)).manifest.fingerprint


def test_a_finished_folder_is_left_alone_and_a_difference_is_named(source, made, tmp_path, mdlt):
    out = shutil.copytree(made, tmp_path / "out")
    put(out, "notes.txt", b"mine")
    before = files(out), (out / "train-000000.tar").stat().st_mtime_ns
    status, _, err = mdlt("prepare", source, "--out", out, *FLAGS)
    assert (status, "already holds these shards" in err) == (0, True)
    assert "--size 256, not 8" in refusal(mdlt, source, "--out", out, *FLAGS, "--size", 8)
    put(shutil.copytree(source, tmp_path / "pets"), "art/cat/new.jpg")
    assert "other images" in refusal(mdlt, tmp_path / "pets", "--out", out, *FLAGS)
    assert (files(out), (out / "train-000000.tar").stat().st_mtime_ns) == before


def test_the_same_command_mends_a_damaged_shard(source, made, tmp_path, mdlt):
    out = shutil.copytree(made, tmp_path / "out")
    put(out, "notes.txt", b"mine")
    put(out, "val-000000.tar", bytes((made / "val-000000.tar").stat().st_size))
    assert mdlt("prepare", source, "--out", out, *FLAGS)[0] == 0
    assert files(out) == files(made) | {"notes.txt": b"mine"}


@pytest.mark.parametrize("name", ["thesis.tex", "train-000000.tar", "manifest.json"])
def test_a_folder_with_foreign_files_is_refused_untouched(source, tmp_path, mdlt, name):
    put(tmp_path, name, b"mine")
    assert name in refusal(mdlt, source, "--out", tmp_path)
    assert "is a file" in refusal(mdlt, source, "--out", tmp_path / name)
    assert files(tmp_path) == {name: b"mine"}


# The command, halted just before a file of the given name would appear: in a worker or in the main process.
HALTED = """
import os, pathlib, sys, time
from mdlt_timm.cli import main
from mdlt_timm.data.prepare import convert

convert.PACK_IMAGES = 8
replace, seen = pathlib.Path.replace, []
def halting(self, target):
    if target.match(sys.argv[1]):
        seen.append(target)
        if len(seen) == int(sys.argv[2]):
            os.write(1, b"imported torch\\n" if sys.modules.get("torch") else b"halted\\n")
            time.sleep(600)
    return replace(self, target)
pathlib.Path.replace = halting
sys.exit(main(sys.argv[3:]))
"""


@pytest.mark.parametrize(
    ("pattern", "nth", "how"),
    [
        ("*.pack", 3, signal.SIGKILL),
        ("*.pack", 3, signal.SIGINT),
        (".preparing/*.tar", 3, signal.SIGTERM),
        ("out/*.tar", 3, signal.SIGKILL),
        ("manifest.json", 1, signal.SIGKILL),
    ],
)
def test_a_killed_command_leaves_nothing_usable_and_continues(
    source, made, tmp_path, mdlt, monkeypatch, pattern, nth, how
):
    command = ["prepare", str(source), "--out", str(out := tmp_path / "out"), *FLAGS]
    halted = [sys.executable, "-c", HALTED, pattern, str(nth), *command]
    with subprocess.Popen(halted, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True) as process:
        try:
            assert process.stdout.readline() == b"halted\n"
            assert "in use by a live mdlt command" in refusal(mdlt, *command[1:])
            process.send_signal(how)
            _, err = process.communicate(timeout=60)  # the pipes close only once every worker is gone
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode != 0
    assert b"Traceback" not in err
    with pytest.raises(UserError, match="no finished shards"):
        Shards(str(out))

    done = 8 * len([file for file in (out / ".preparing").glob("*.npz") if file.with_suffix(".pack").exists()])
    monkeypatch.setattr(convert, "PACK_IMAGES", 8)
    decoded = count_decodes(monkeypatch, tmp_path)
    status, _, err = mdlt(*command)
    assert (status, "Continuing" in err) == (0, True)
    assert files(out) == files(made)
    assert done >= 16
    assert decoded() <= max(0, 82 - done + 6)  # the last pack is 6 images short


def test_a_mended_image_is_read_again(source, made, tmp_path, mdlt):
    copy = shutil.copytree(source, tmp_path / "pets")
    whole = (copy / "art/dog/003.jpg").read_bytes()
    put(copy, "art/dog/003.jpg", bytes(len(whole)))
    assert "--skip-unreadable" in refusal(mdlt, copy, "--out", tmp_path / "out", *FLAGS)
    put(copy, "art/dog/003.jpg", whole)
    assert mdlt("prepare", copy, "--out", tmp_path / "out", *FLAGS)[0] == 0
    assert files(tmp_path / "out") == files(made)


def test_a_dead_worker_ends_in_a_message(source, tmp_path, mdlt, monkeypatch):
    monkeypatch.setattr(convert, "decode", lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    assert "--workers" in refusal(mdlt, source, "--out", tmp_path / "out")


def test_a_full_disk_ends_in_a_message_and_the_same_command_finishes(source, made, tmp_path, mdlt, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            "mdlt_timm.data.prepare.writing._read", lambda *_: os.write(os.open("/dev/full", os.O_WRONLY), b"x")
        )
        assert "Free some space" in refusal(mdlt, source, "--out", tmp_path / "out", *FLAGS)
    assert not (tmp_path / "out/manifest.json").exists()
    assert mdlt("prepare", source, "--out", tmp_path / "out", *FLAGS)[0] == 0
    assert files(tmp_path / "out") == files(made)


def test_the_data_takes_the_name_it_is_given(source, tmp_path, mdlt):
    assert mdlt("prepare", source, "--out", tmp_path / "out", "--name", "Pets 2026", "--workers", 1)[0] == 0
    assert json.loads(mdlt("inspect", tmp_path / "out", "--json")[1])["name"] == "Pets 2026"


def test_a_second_run_knows_an_unreadable_file_and_notices_a_replaced_one(tmp_path):
    tree(tmp_path / "source", {"x": 6})
    put(tmp_path / "source", "x/bad.jpg", b"no image")
    run = partial(prepare, tmp_path / "source", tmp_path / "out", skip_unreadable=True, workers=1)
    assert run() == run()
    put(tmp_path / "source", "x/bad.jpg", b"NO IMAGE")
    with pytest.raises(UserError, match="of other images"):
        run()
