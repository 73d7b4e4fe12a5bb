"""Splits of a user's own data: balanced, seeded, sparing small pairs, and without leaks."""

from collections import defaultdict
from datetime import datetime, timedelta

import numpy as np
import pytest
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mdlt_timm.data.prepare import make_shards, prepare, splits
from mdlt_timm.data.sources.base import Location, Source, SourceImage
from tests.data.pictures import counts, encoded, picture, put, refusal, rows, tree


def sizes(out, domain, label):
    found = counts(out)
    return tuple(found[domain, label, split] for split in ("train", "val", "test"))


def splits_by(out, key):
    found = defaultdict(set)
    for path, (_, _, split) in rows(out).items():
        found[key(path)].add(split)
    return found


def photo(name, seconds):
    exif = Image.Exif()
    exif.get_ifd(0x8769)[0x9003] = f"{datetime(2020, 12, 31, 23) + timedelta(seconds=seconds):%Y:%m:%d %H:%M:%S}"
    return encoded(picture(name), exif=exif)


def test_the_default_is_balanced_and_spares_small_pairs(tmp_path):
    tree(tmp_path / "source", {"a/x": 90, "a/y": 40, "a/z": 1, "b/x": 40, "b/y": 40, "b/z": 2, "c/x": 9})
    prepare(tmp_path / "source", tmp_path / "out")
    pairs = ("ax", "ay", "az", "bx", "bz", "cx")
    assert [sizes(tmp_path / "out", *pair) for pair in pairs] == [
        (78, 4, 8),
        (28, 4, 8),
        (1, 0, 0),
        (28, 4, 8),
        (2, 0, 0),
        (6, 1, 2),
    ]


def test_sizes_on_request_and_the_seed(tmp_path):
    tree(tmp_path / "source", {"a/x": 30, "a/y": 8})
    for out, seed in (("one", 0), ("same", 0), ("other", 1)):
        prepare(tmp_path / "source", tmp_path / out, val_per_pair=5, test_per_pair=5, seed=seed)
    assert [sizes(tmp_path / "one", "a", label) for label in "xy"] == [(20, 5, 5), (4, 2, 2)]
    assert rows(tmp_path / "one") == rows(tmp_path / "same") != rows(tmp_path / "other")


def test_identical_images_stay_together_across_formats_and_domains(tmp_path, mdlt):
    for number in range(30):
        original = put(tmp_path / "source", f"a/x/{number}.jpg")
        pixels = Image.open(tmp_path / "source" / original)
        put(tmp_path / "source", f"a/x/{number}.png", encoded(pixels, "PNG"))
        put(tmp_path / "source", f"b/x/{number}.bmp", encoded(pixels, "BMP"))
    _, _, err = mdlt("prepare", tmp_path / "source", "--out", tmp_path / "out")
    found = splits_by(tmp_path / "out", lambda path: path[4:-4])
    assert sorted(set(map(tuple, found.values()))) == [("test",), ("train",), ("val",)]
    assert "identical images: 90 images in 30 sets" in err


def test_a_burst_stays_together_even_across_classes(tmp_path):
    for burst in range(24):
        for shot in range(4):  # 50 s apart: the first and the last are joined only through the others
            name = f"camera/{'xy'[shot % 2]}/{burst}-{shot}.jpg"
            put(tmp_path / "source", name, photo(name, burst * 211 + shot * 50))
    manifest = prepare(tmp_path / "source", tmp_path / "out")
    prepare(tmp_path / "source", tmp_path / "loose", burst_seconds=0)

    def mixed(out):
        return sum(len(found) > 1 for found in splits_by(out, lambda path: path[9:-6]).values())

    assert mixed(tmp_path / "out") == 0 < mixed(tmp_path / "loose")
    assert manifest.notes["grouped"] == {"bursts": {"sets": 24, "images": 96, "largest": 4}}
    assert sizes(tmp_path / "out", "camera", "x") == (34, 4, 10)


def test_two_cameras_at_one_moment_are_no_burst():
    found = splits.bursts(np.array([0, 1, 1, 1, 1]), np.array([5, 5, 65, np.nan, np.nan]), 60)
    assert [members.tolist() for members in found] == [[1, 2]]


def test_one_endless_burst_is_refused_with_the_mend(tmp_path, mdlt):
    for shot in range(20):
        put(tmp_path / "source", f"camera/x/{shot}.jpg", photo(str(shot), shot))
    assert "--burst-seconds" in refusal(mdlt, tmp_path / "source", "--out", tmp_path / "out")


def test_groups_larger_than_the_splits_still_give_all_three(tmp_path, mdlt):
    paths = tree(tmp_path, {f"patient{number}": 20 for number in range(6)})
    lines = [f"{path},{'xy'[number % 2]},{path[:8]}" for number, path in enumerate(paths)]
    (tmp_path / "table.csv").write_text("\n".join(["path,label,who", *lines]))
    assert mdlt("prepare", tmp_path / "table.csv", "--group", "who", "--out", tmp_path / "out")[0] == 0
    found = splits_by(tmp_path / "out", lambda path: path[:8])
    assert sorted(map(tuple, found.values())) == [("test",), *[("train",)] * 4, ("val",)]


@pytest.mark.parametrize("seed", range(20))
def test_any_groups_move_whole_and_leave_every_pair_half(seed):
    random = np.random.default_rng(seed)
    pair = random.geometric(0.25, 400)
    links = random.integers(0, 400, (random.integers(20, 220), 2))
    group = splits.connect(400, links)
    _, expected = connected_components(coo_array((np.ones(len(links)), links.T), (400, 400)), directed=False)
    assert ((group[:, None] == group) == (expected[:, None] == expected)).all()

    pinned = random.random(400) < 0.05
    split = splits.hold_out(pair, group, pinned, val=3, test=6, share=1 / 3, seed=seed)
    assert set(split) == {0, 1, 2}
    assert (split[links[:, 0]] == split[links[:, 1]]).all()
    assert not split[pinned].any()
    assert (np.bincount(pair, split == 0) >= np.bincount(pair) / 2).all()


def test_a_given_split_is_kept_and_its_leaks_are_reported(tmp_path, mdlt):
    paths = tree(tmp_path / "source", {"train/x": 3, "val/x": 1, "test/x": 1})
    paths.append(put(tmp_path / "source", "test/y/copy.jpg", (tmp_path / "source" / paths[0]).read_bytes()))
    _, _, err = mdlt("prepare", tmp_path / "source", "--out", tmp_path / "out")
    assert {path: row[2] for path, row in rows(tmp_path / "out").items()} == {p: p.split("/")[0] for p in paths}
    assert "given splits, which are kept: train/x/000.jpg with test/y/copy.jpg" in err
    assert "differ in class" in err
    assert "--resplit" in refusal(mdlt, tmp_path / "source", "--out", tmp_path / "other", "--test-per-pair", 2)


def test_a_missing_val_split_comes_from_training_and_not_from_copies_of_test_images(tmp_path, mdlt):
    source = tmp_path / "source"
    for path in tree(source, {"train/x": 30})[3:]:
        put(source, path.replace("train", "test"), (source / path).read_bytes())
    _, _, err = mdlt("prepare", source, "--out", tmp_path / "out")
    assert sizes(tmp_path / "out", "source", "x") == (27, 3, 27)
    assert {path for path, row in rows(tmp_path / "out").items() if row[2] == "val"} == {
        f"train/x/00{number}.jpg" for number in range(3)
    }
    assert "has no val split" in err


def test_resplit_ignores_the_given_split(tmp_path):
    tree(tmp_path / "source", {"train/x": 2, "val/x": 14, "test/x": 14})
    prepare(tmp_path / "source", tmp_path / "out", resplit=True)
    assert sizes(tmp_path / "out", "source", "x") == (21, 3, 6)


@pytest.mark.parametrize(
    ("settings", "official"),
    [({}, True), ({"resplit": True}, False), ({"zero_shot": ["a/y"]}, False), ({"skip_unreadable": True}, False)],
)
def test_a_split_is_official_only_while_it_is_whole(tmp_path, settings, official):
    images = [
        SourceImage(path, "a", path[0], Location(str(tmp_path / path)), ("train", "val", "test")[number % 3])
        for number, path in enumerate(tree(tmp_path, {"x": 9, "y": 9}))
    ]
    if "skip_unreadable" in settings:
        (tmp_path / images[0].path).unlink()
    manifest = make_shards(Source("bench", images, official_split=True), tmp_path / "out", **settings)
    assert (manifest.name, manifest.official_split) == ("bench", official)
