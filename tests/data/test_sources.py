"""Folders and archives give the same images under the same names."""

import json
import os
import shutil
import tarfile
import zipfile

import pytest

from mdlt_timm.data.prepare import prepare
from tests.data.pictures import encoded, jpegs, picture, put, refusal, rows, tree
from tests.data.samples import SAMPLES, arrange, assert_holds_samples, jpeg


@pytest.mark.parametrize(
    "pattern", ["{2}/{0}/{1}/x.jpg", "{0}/{2}/{1}/x.jpg", "{0}/{1}/{2}/x.jpg", "v2/kfold/{2}/{0}/{1}/day 1/x.jpg"]
)
def test_split_folders_at_any_level(tmp_path, pattern):
    prepare(arrange(tmp_path / "source", pattern), tmp_path / "out")
    assert_holds_samples(tmp_path / "out")


@pytest.mark.parametrize("pattern", ["seg_{2}/{0}/{1}/x.jpg", "{2} set/{2} set/{0}/{1}/x.jpg", "{2}/{2}/{0}/{1}/x.jpg"])
def test_split_folders_with_longer_names_or_twice_over(tmp_path, pattern):
    for sample in SAMPLES:
        put(tmp_path / "source", pattern.format(*sample), jpeg(sample))
    prepare(tmp_path / "source", tmp_path / "out")
    assert_holds_samples(tmp_path / "out")


@pytest.mark.parametrize(
    ("folders", "strays"),
    [
        ({"a/cat": 6, "a/dog": 6, "b/cat/2020": 9, "b/dog/2021": 9}, {}),
        ({"a/cat": 6, "a/dog/clip": 9, "b/cat": 6, "b/dog/clip": 9}, {"a": 1}),
        ({"lab_train/cat": 6, "lab_train/dog": 6, "field_test/cat": 6}, {"unsorted": 2}),
    ],
)
@pytest.mark.parametrize("wrapper", ["", "v2/"])
def test_classes_at_the_second_level_however_deep_most_images_lie(tmp_path, folders, strays, wrapper):
    paths = tree(tmp_path / "source" / wrapper, folders)
    tree(tmp_path / "source" / wrapper, strays)
    if wrapper:
        put(tmp_path / "source", "docs/figures/banner.jpg")
    prepare(tmp_path / "source", tmp_path / "out")
    found = {path: list(row[:2]) for path, row in rows(tmp_path / "out").items()}
    assert found == {wrapper + path: path.split("/")[:2] for path in paths}


def test_an_unlabelled_test_folder_is_left_out(tmp_path):
    labelled = tree(tmp_path / "source", {"train/photo/cat": 9, "train/photo/dog": 9})
    tree(tmp_path / "source", {"test/photo": 5})
    manifest = prepare(tmp_path / "source", tmp_path / "out")
    assert (manifest.classes, set(rows(tmp_path / "out"))) == (["cat", "dog"], set(labelled))


def test_classes_and_domains_that_a_split_lacks_are_named(tmp_path, mdlt):
    tree(tmp_path / "source", {"train/a/cat": 9, "train/a/dog": 9, "train/b/cat": 9, "test/a/cat": 2, "test/a/dogs": 2})
    status, _, err = mdlt("prepare", tmp_path / "source", "--out", tmp_path / "out", "--val-per-pair", 0)
    assert status == 0
    assert "classes have no train image, so a model cannot learn them: dogs." in err
    assert "classes have no test image, so accuracy leaves them out: dog." in err
    assert "domains have no test image, so accuracy leaves them out: b." in err
    assert "no val split" in err
    status, _, err = mdlt("train", "erm", "--data", tmp_path / "out", "--out", tmp_path / "run")
    assert status == 1
    assert "--val-per-pair 0" in err


def test_class_folders_alone_are_one_domain(tmp_path):
    prepare(arrange(tmp_path / "pets", "{2}/{1}/{0}.jpg"), tmp_path / "out")
    assert_holds_samples(tmp_path / "out", lambda _, label, split: ("pets", label, split))


def test_several_folders_are_domains(tmp_path):
    arrange(tmp_path, "{0}/{2}/{1}/x.jpg")
    prepare([tmp_path / "art", tmp_path / "photo"], tmp_path / "out")
    assert_holds_samples(tmp_path / "out")


def test_names_are_joined_across_domains_and_litter_is_passed_over(tmp_path, mdlt):
    source = tmp_path / "source"
    tree(source, {"Real World/Alarm Clock": 7, "Real World/café": 7, "Real World/TV": 6, "Real World/Table": 6})
    tree(source, {"Art/alarm_clock": 6, "Art/cafe\u0301": 6, "__MACOSX/Art/TV": 2})
    for name in ("banner.png", "Art/.DS_Store", "Art/alarm_clock/Thumbs.db", "README.md"):
        put(source, name)
    put(source, os.fsdecode(b"Art/alarm_clock/caf\xe9.jpg"), encoded(picture("latin")))
    (source / "Art/alarm_clock/link.jpg").symlink_to(tmp_path / put(tmp_path, "elsewhere.jpg"))
    tree(source, {"Real World/Alarm Clock": 9})
    status, _, err = mdlt("prepare", source, "--out", tmp_path / "out")
    manifest = json.loads((tmp_path / "out/manifest.json").read_text())
    assert status == 0
    assert (manifest["domains"], manifest["classes"]) == (["Art", "Real World"], ["Alarm Clock", "TV", "Table", "café"])
    assert len(rows(tmp_path / "out")) == 9 + 7 + 4 * 6 + 2
    assert (manifest["notes"]["outside_class_folders"], manifest["notes"]["not_images"]) == (1, 1)
    assert "banner.png" in err
    assert "'alarm_clock' is 'Alarm Clock'" in err


def test_letters_and_numbers_as_classes(tmp_path):
    tree(tmp_path / "letters", {"a": 6, "A": 6})
    tree(tmp_path / "numbers", {"10": 6, "9": 6, "007": 6})
    assert prepare(tmp_path / "letters", tmp_path / "one").classes == ["A", "a"]
    assert prepare(tmp_path / "numbers", tmp_path / "two").classes == ["007", "9", "10"]


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_an_archive_with_a_wrapping_folder(tmp_path, kind):
    arrange(tmp_path / "source", "kfold/{0}/{2}/{1}/x.jpg")
    put(tmp_path / "source", "__MACOSX/kfold/art/._x.jpg", b"fork")
    prepare(shutil.make_archive(tmp_path / "data", kind, tmp_path / "source"), tmp_path / "out")
    assert_holds_samples(tmp_path / "out")
    assert not (tmp_path / "out/.preparing").exists()


@pytest.mark.parametrize("inner", ["{0}/{2}/{1}/x.jpg", "{1}/x{2}.jpg"])
def test_an_archive_for_each_domain_with_a_split_file(tmp_path, inner):
    lines = ["path,label,domain,split"]
    (tmp_path / "zips").mkdir()
    for sample in SAMPLES:
        with zipfile.ZipFile(tmp_path / f"zips/{sample[0]}.zip", "a") as archive:
            archive.writestr(inner.format(*sample), jpeg(sample))
        path = f"{sample[0]}/" + inner.removeprefix("{0}/").format(*sample)
        lines.append(",".join([path, sample[1], sample[0], sample[2]]))
    (tmp_path / "split.csv").write_text("\n".join(lines))
    prepare(tmp_path / "zips", tmp_path / "out", split_file=tmp_path / "split.csv")
    assert_holds_samples(tmp_path / "out")


@pytest.mark.parametrize(("kind", "keep"), [("zip", 3000), ("gztar", 1500), ("tar", 5000), ("tar", None)])
def test_a_cut_archive_is_refused(tmp_path, mdlt, kind, keep):
    archive = shutil.make_archive(tmp_path / "data", kind, arrange(tmp_path / "source", "{0}/{1}/{2}.jpg"))
    if keep is None:  # between two members, where tarfile itself sees nothing wrong
        with tarfile.open(archive) as opened:
            keep = opened.getmembers()[-1].offset
    os.truncate(archive, keep)
    assert f"{archive} is damaged or cut short" in refusal(mdlt, archive, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_archive_member_that_leaves_the_root_is_refused(tmp_path, mdlt):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("art/../../cat/x.jpg", jpeg(SAMPLES[0]))
    assert "leaves the root" in refusal(mdlt, tmp_path / "data.zip", "--out", tmp_path / "out")


def test_a_replaced_image_of_the_same_size_is_noticed(tmp_path, mdlt):
    for sample in SAMPLES:
        put(tmp_path / "source", "{2}/{0}/{1}/x.bmp".format(*sample), encoded(picture(str(sample)), "BMP"))
    command = tmp_path / "source", "--out", tmp_path / "out", "--workers", 1
    assert mdlt("prepare", *command)[0] == 0
    before = jpegs(tmp_path / "out")
    (tmp_path / "source/val/art/cat/x.bmp").touch()
    assert "Nothing to do" in mdlt("prepare", *command)[2]
    put(tmp_path / "source", "val/art/cat/x.bmp", encoded(picture("another"), "BMP"))
    assert "of other images" in refusal(mdlt, *command)
    assert jpegs(tmp_path / "out") == before


@pytest.mark.parametrize(
    ("folders", "flags", "message"),
    [
        ({}, [], "holds no images"),
        ({".": 3}, [], "no class folders"),
        ({"train/cat": 3, "test/cat": 3, "extra/cat": 3}, [], "--splits extra=USE"),
        ({"cat": 9}, ["--group", "patient"], "--split-file"),
        ({"cat": 9}, ["--size", "-1"], "--size -1"),
        ({"cat": 9}, ["--head", "5"], "without --tail"),
    ],
)
def test_refusals(tmp_path, mdlt, folders, flags, message):
    (tmp_path / "source").mkdir()
    tree(tmp_path / "source", folders)
    assert message in refusal(mdlt, tmp_path / "source", "--out", tmp_path / "out", *flags)
    assert not (tmp_path / "out").exists()
