"""Splits of a user's own data: balanced, seeded, sparing small pairs, and without leaks."""

from collections import defaultdict

import numpy as np
import pytest
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mdlt_timm.data.prepare import make_shards, prepare
from mdlt_timm.data.prepare.bursts import bursts
from mdlt_timm.data.prepare.grouping import connect
from mdlt_timm.data.sources.base import Location, Source, SourceImage
from tests.data.pictures import as_version_1, counts, encoded, photo, picture, put, refusal, rows, tree


def sizes(out, domain, label):
    found = counts(out)
    return tuple(found[domain, label, split] for split in ("train", "val", "test"))


def splits_by(out, key):
    found = defaultdict(set)
    for path, (_, _, split) in rows(out).items():
        found[key(path)].add(split)
    return found


def test_the_default_is_even_and_spares_small_classes(tmp_path):
    tree(tmp_path / "source", {"a/x": 90, "a/y": 40, "a/z": 1, "b/x": 40, "b/y": 40, "b/z": 2, "b/w": 1})
    prepare(tmp_path / "source", tmp_path / "out")
    found = {pair: sizes(tmp_path / "out", *pair) for pair in ("ax", "ay", "bx", "by", "az", "bz", "bw")}
    assert {found[pair][1:] for pair in ("ax", "ay", "bx", "by")} == {(3, 7)}
    assert np.add(found["az"], found["bz"]).tolist() == [1, 1, 1]
    assert found["bw"] == (1, 0, 0)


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
            put(tmp_path / "source", name, photo(picture(name), burst * 211 + shot * 50))
    manifest = prepare(tmp_path / "source", tmp_path / "out")
    prepare(tmp_path / "source", tmp_path / "loose", burst_seconds=0)

    def mixed(out):
        return sum(len(found) > 1 for found in splits_by(out, lambda path: path[9:-6]).values())

    assert mixed(tmp_path / "out") == 0 < mixed(tmp_path / "loose")
    assert manifest.notes["grouped"] == {"bursts": {"sets": 24, "images": 96, "largest": 4}}
    assert sizes(tmp_path / "out", "camera", "x") == (34, 4, 10)


def burst_sizes(times, one_scene, domains=None):
    random = np.random.default_rng(0)
    signatures = random.integers(0, 60, (len(times), 264)) + one_scene * random.integers(0, 190, 264)
    domains = np.array(domains or [0] * len(times))
    return sorted(map(len, bursts(domains, np.array(times, dtype=float), signatures, np.arange(len(times)), 60)))


TRIGGERS = [30 * trigger + shot for trigger in range(10) for shot in range(3)]


@pytest.mark.parametrize(
    ("times", "one_scene", "expected"),
    [
        (range(0, 1200, 30), False, []),  # a photo shoot
        (range(0, 1200, 30), True, []),  # on one table, or a time lapse
        (range(0, 300, 30), False, []),  # a short one
        (np.cumsum([10, 20, 50] * 10), False, []),  # an uneven one
        (range(0, 120, 30), False, [4]),  # one specimen from four sides
        (range(10), False, [10]),  # one trigger
        (range(40), False, []),  # a conveyor belt
        ([0] * 40, True, []),  # a stopped clock
        (range(40), True, [40]),
        (range(0, 450, 30), True, [15]),  # an animal that lingers
        (TRIGGERS, True, [30]),
        (TRIGGERS, False, [3] * 10),
    ],
)
def test_a_long_run_is_a_burst_only_if_it_is_one_event(times, one_scene, expected):
    assert burst_sizes(list(times), one_scene) == expected


def test_two_cameras_at_one_moment_are_no_burst():
    assert burst_sizes([5, 5, 65, np.nan, np.nan], False, [0, 1, 1, 1, 1]) == [2]


def test_the_time_of_an_export_makes_no_burst(tmp_path):
    for shot in range(9):
        put(tmp_path / "source", f"x/{shot}.jpg", photo(picture(str(shot)), shot, tag=0x0132))
    assert "grouped" not in prepare(tmp_path / "source", tmp_path / "out").notes


def test_one_endless_burst_is_refused_with_the_fix(tmp_path, mdlt):
    for shot in range(20):
        frame = Image.blend(picture("scene"), picture(str(shot)), 0.3)
        put(tmp_path / "source", f"camera/x/{shot}.jpg", photo(frame, shot))
    assert "--burst-seconds" in refusal(mdlt, tmp_path / "source", "--out", tmp_path / "out")


def test_groups_larger_than_the_splits_still_give_all_three(tmp_path, mdlt):
    paths = tree(tmp_path, {f"patient{number}": 20 for number in range(6)})
    lines = [f"{path},{'xy'[number % 2]},{path[:8]}" for number, path in enumerate(paths)]
    (tmp_path / "table.csv").write_text("\n".join(["path,label,who", *lines]))
    assert mdlt("prepare", tmp_path / "table.csv", "--group", "who", "--out", tmp_path / "out")[0] == 0
    found = splits_by(tmp_path / "out", lambda path: path[:8])
    assert sorted(map(tuple, found.values())) == [("test",), *[("train",)] * 4, ("val",)]


@pytest.mark.parametrize("seed", range(10))
def test_links_join_what_scipy_joins(seed):
    random = np.random.default_rng(seed)
    links = random.integers(0, 400, (2, random.integers(20, 400)))
    group = connect(400, *links)
    _, expected = connected_components(coo_array((np.ones(links.shape[1]), links), (400, 400)), directed=False)
    assert ((group[:, None] == group) == (expected[:, None] == expected)).all()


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


def test_more_photos_and_another_size_leave_the_split_alone(tmp_path):
    tree(tmp_path / "source", {f"{domain}/{label}": 50 for domain in "ab" for label in "xy"})
    prepare(tmp_path / "source", tmp_path / "old", workers=1)
    put(tmp_path / "source", "a/x/00-new.jpg")
    (tmp_path / "source/b/y/000.jpg").rename(tmp_path / "source/b/y/renamed.jpg")
    prepare(tmp_path / "source", tmp_path / "new", size=8, workers=1)
    old, new = rows(tmp_path / "old"), rows(tmp_path / "new")
    moves = [(old[path][2], new[path][2]) for path in old.keys() & new.keys() if old[path] != new[path]]
    assert len(moves) <= 2 and ("train", "test") not in moves


def grouped(folder, groups):
    """A source of {(domain, class, group): images}."""
    paths = {path: key for key, count in groups.items() for path in tree(folder, {"/".join(key): count})}
    return Source(
        "survey", [SourceImage(p, d, c, Location(str(folder / p)), None, g) for p, (d, c, g) in paths.items()]
    )


@pytest.mark.parametrize("version", [1, 2])
def test_keep_split_leaves_old_images_and_deals_new_classes_and_domains(tmp_path, version):
    source = tmp_path / "source"
    for path in (f"{domain}/{label}/{number}.jpg" for domain in "ab" for label in "xy" for number in range(20)):
        put(source, path, encoded(picture(path, (48, 36))))
    prepare(source, tmp_path / "old", seed=5, workers=1)
    if version == 1:
        as_version_1(tmp_path / "old")
    old = rows(tmp_path / "old")
    tested = [path for path, row in old.items() if row[2] == "test" and row[:2] == ("a", "x")]
    (source / tested[0]).rename(source / "a/y/relabelled.jpg")
    put(source, "a/x/copy.png", encoded(Image.open(source / tested[1]), "PNG"))
    put(source, tested[2], encoded(picture("retouched")))
    tree(source, {"a/new": 20, "c/x": 20})
    manifest = prepare(source, tmp_path / "new", keep_split=tmp_path / "old", size=24, workers=1)
    new = rows(tmp_path / "new")
    assert all(new[path] == row for path, row in old.items() if path != tested[0])
    assert new["a/y/relabelled.jpg"][2] == new["a/x/copy.png"][2] == "test"
    # Each class gives 12 images: the new one a third of its 20 at most, and x four from each of three domains.
    assert (sizes(tmp_path / "new", "a", "new"), sizes(tmp_path / "new", "c", "x")) == ((14, 2, 4), (16, 1, 3))
    assert str(tmp_path) not in manifest.model_dump_json()
    assert prepare(source, tmp_path / "new", keep_split=tmp_path / "old", size=24) == manifest


def test_keep_split_sends_a_new_image_after_its_group(tmp_path):
    groups = {("a", "x", f"P{number}"): 2 for number in range(20)}
    make_shards(grouped(tmp_path, groups), tmp_path / "old", seed=5, workers=1)
    more = grouped(tmp_path, dict.fromkeys(groups, 4))
    more.images[:] = [image for image in more.images if image.path[-5] in "23" or image.group == "P0"]
    make_shards(more, tmp_path / "new", keep_split=tmp_path / "old", workers=1)
    assert splits_by(tmp_path / "new", lambda path: path[:-8]) == splits_by(tmp_path / "old", lambda path: path[:-8])


def test_keep_split_refuses_what_it_cannot_keep(tmp_path, mdlt):
    tree(tmp_path / "source", {"train/x": 10, "val/x": 10, "test/x": 10})
    tree(tmp_path / "other", {"y": 9})
    prepare(tmp_path / "source", tmp_path / "old", resplit=True, workers=1)
    flags = "--keep-split", tmp_path / "old", "--out", tmp_path / "new", "--workers", 1
    assert "--resplit" in refusal(mdlt, tmp_path / "source", *flags)
    assert "none of these images" in refusal(mdlt, tmp_path / "other", *flags)


def test_unseen_domains_are_held_out_whole_and_stay_so(tmp_path, mdlt):
    source, out = tmp_path / "source", tmp_path / "out"
    tree(source, {f"site{site}/{label}": 3 for site in range(10) for label in "xy"})
    tree(source, {f"site{site}/only{site}": 1 for site in range(6)})
    for site in range(10):
        put(source, f"site{site}/x/logo.jpg", encoded(picture("logo")))
    manifest = prepare(source, out, unseen_domains=True, workers=1)
    found = splits_by(out, lambda path: path.split("/")[0])
    assert sorted(map(tuple, found.values())) == [*[("test",)] * 2, *[("train",)] * 7, ("val",)]
    assert all(found[f"site{site}"] == {"train"} for site in range(6))
    assert {row[2] for path, row in rows(out).items() if "logo" in path} == {"train"}
    assert (manifest.unseen_domains, manifest.notes["grouped_with_another_split"]) == (True, 3)

    tree(source, {f"site{site}/x": 6 for site in range(20)})
    assert prepare(source, tmp_path / "new", keep_split=out, seed=1, workers=1).unseen_domains
    later = splits_by(tmp_path / "new", lambda path: path.split("/")[0])
    assert later.items() >= found.items() and {len(each) for each in later.values()} == {1}
    assert "needs 3 domains" in refusal(mdlt, source / "site0", "--unseen-domains", "--out", tmp_path / "few")
