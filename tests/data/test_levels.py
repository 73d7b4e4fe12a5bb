"""Trees of folders in the shapes of public data sets."""

import os
from itertools import product

import pytest

from tests.data.reading import here, read, refused, touch  # noqa: F401

DOMAINS, CLASSES = ("art", "photo"), ("bike", "mug", "train")
PLAIN = {"train": "train", "val": "val", "test": "test"}


def arrange(pattern, splits=PLAIN):
    """{path: (domain, class, split)} of a tree under `data`. What the pattern lacks is None."""
    expected = {}
    # At the top, a `train` with subfolders is as likely a split as a class.
    classes = CLASSES[:2] if pattern.startswith("{c}/") and "{s}" not in pattern else CLASSES
    for domain, label, (name, split), number in product(DOMAINS, classes, splits.items(), range(2)):
        path = f"{pattern}/{number}.jpg".format(
            d=domain, c=label, s=name, n=number, p=f"{CLASSES.index(label)}{number}"
        )
        expected[path] = (domain if "{d}" in pattern else None, label, split if "{s}" in pattern else None)
    touch(*(f"data/{path}" for path in expected))
    return expected


def assert_reads(expected, notes=None, **flags):
    found = read("data", **flags)
    one_domain = len({row[0] for row in found.rows.values()}) == 1
    assert {path: (None if one_domain else row[0], *row[1:]) for path, row in found.rows.items()} == expected
    assert found.notes == (notes or {})
    return found


@pytest.mark.parametrize(
    "pattern",
    [
        "{d}/images/{c}",  # Office-31
        "Original_images/{d}/images/{c}",
        "OfficeHomeDataset_10072016/{d}/{c}",
        "{d}/resized/256/{c}",
        "{d}/{d}/{c}",
        "{d}/{c}/raw",
        "{c}/raw",
        "{s}/{c}/images",  # Tiny ImageNet
        "{s}/v1/{d}/rgb/{c}",
        "{d}/full/{c}",
        "{d}/{s}/{c}",
        "{d}/{c}/{s}",
        "{c}/{s}",
        "{d}_{s}/{c}",
        "seg_{s}/seg_{s}/{c}",
        "{s}_images/{c}",
        "{s}2019/{c}",
        "chest/{s}/{d}/{c}/day {n}",
    ],
)
def test_levels_are_found(pattern):
    assert_reads(arrange(pattern))


@pytest.mark.parametrize(
    "names",
    [
        {"train": "train", "valid": "val", "test": "test"},  # Roboflow
        {"Training": "train", "PublicTest": "test", "PrivateTest": "test"},  # FER-2013
        {"train": "train", "id_val": "val", "val": "val", "id_test": "test", "ood_test": "test"},  # WILDS
        {"trainval": "train", "test": "test"},
        {"train": "train", "eval": "test"},
        {"train": "train", "evaluation": "val", "test": "test"},
        {"train_mini": "train", "val": "val", "public_test": "test"},  # iNaturalist
        {"TRAIN": "train", "TEST": "test", "TEST_SIMPLE": "test"},
        {"train": "train", "testA": "test", "test2": "test"},
        {"test": "test"},
    ],
    ids=lambda names: " ".join(names),
)
@pytest.mark.parametrize("pattern", ["{s}/{c}", "{d}/{s}/{c}"])
def test_usual_spellings_of_splits(pattern, names):
    assert_reads(arrange(pattern, names))


@pytest.mark.parametrize("pattern", ["{s}/{c}", "{d}/{s}/{c}", "{d}/{c}/{s}"])
@pytest.mark.parametrize(
    "names",
    [
        {"train": "train", "test": "test", "extra": "train"},  # SVHN
        {"train": "train", "crossval": "val", "test": "test", "full": "drop"},  # VLCS
        {"full": "train", "test": "test"},
        {"train": "train", "test": "test", "challenge": "test"},
    ],
    ids=lambda names: " ".join(names),
)
def test_other_splits_are_asked_for(pattern, names):
    expected = arrange(pattern, names)
    [strange] = names.keys() - {"train", "crossval", "test"}
    assert f"--splits {strange}=" in refused("data")
    kept = {path: row for path, row in expected.items() if row[2] != "drop"}
    dropped = {"dropped_splits": len(expected) - len(kept)} if kept != expected else {}
    assert_reads(kept, dropped, splits=[f"{strange}={names[strange]}"])


def test_numbered_folders_may_be_splits_or_domains():
    names = {"0": "train", "1": "val", "2": "test"}
    expected = arrange("{s}/{c}", names)
    assert "--splits 0=USE 2=USE" in refused("data")
    assert_reads(expected, splits=names)
    assert_reads({path: (path[0], row[1], None) for path, row in expected.items()}, layout="domain/class")


def test_a_test_folder_whose_subfolders_are_no_classes():  # VisDA
    expected = arrange("{s}/{c}", {"train": "train", "validation": "val"})
    touch("data/test/trunk01/1.jpg", "data/test/trunk02/1.jpg")
    assert "--splits test=drop" in refused("data")
    assert_reads(expected, {"dropped_splits": 2}, splits=["test=drop"])


def test_a_site_that_saw_only_trains():
    touch("data/a/train/1.jpg", "data/b/bus/1.jpg", "data/c/bus/1.jpg")
    assert read("data").classes == ["bus", "train"]


def test_a_test_folder_in_one_domain_alone_is_not_passed_over():
    touch("data/a/test/cat/1.jpg", "data/a/test/dog/1.jpg", "data/b/cat/1.jpg", "data/b/dog/1.jpg")
    assert "--splits none=train" in refused("data")
    found = read("data", splits=["none=train"]).rows
    assert (found["a/test/cat/1.jpg"], found["b/dog/1.jpg"]) == (("a", "cat", "test"), ("b", "dog", "train"))


def test_a_domain_with_a_level_of_its_own():
    paths = [f"{top}/{label}/1.jpg" for top in ("amazon/raw", "dslr", "webcam/images") for label in CLASSES]
    touch(*(f"data/{path}" for path in paths))
    assert_reads({path: (path.split("/")[0], path.split("/")[-2], None) for path in paths})


@pytest.mark.parametrize("folder", ["pred", "pred/pred", "test", "test/images"])
def test_unlabelled_images_beside_the_splits_are_counted(folder):
    expected = arrange("{s}/{c}", {"train": "train", "val": "val"})
    touch(f"data/{folder}/1.jpg", f"data/{folder}/2.jpg")
    assert_reads(expected, {"outside_class_folders": 2})


@pytest.mark.parametrize(
    ("pattern", "layout"),
    [
        ("{d}/cam{n}/{c}", "domain/*/class"),
        ("{c}/{d}", "class/domain"),
        ("{c}/{d}", "<class>/<domain>/"),
        ("{c}/202{n}", "class"),
        ("{c}/202{n}", "class/*"),
        ("{s}/{c}/{d}", "class/domain"),
        ("{s}/{c}/{d}", "split/class/domain"),
        ("{s}/{c}/202{n}", "class/*"),
        ("{s}/{c}/202{n}", "class"),
        ("{c}/{s}", "class/*"),
        ("v2/{c}/{d}", "class/domain"),
        ("{s}/x{p}/{c}", "*/*/class"),
    ],
)
def test_a_layout_says_it_outright(pattern, layout):
    assert_reads(arrange(pattern), layout=layout)


@pytest.mark.parametrize(("pattern", "flags"), [("{c}/P{p}", {"layout": "class/group"}), ("{c}/patient{p}", {})])
def test_folders_as_groups(pattern, flags):
    found = assert_reads(arrange(pattern), **flags)
    assert found.groups == {path: path.split("/")[1].lower() for path in found.rows}


def test_a_layout_can_name_the_folder_to_take():
    expected = arrange("{c}/images")
    arrange("{c}/masks")
    assert "--layout class/images" in refused("data")
    assert_reads(expected, {"outside_class_folders": len(expected)}, layout="class/images")


def test_domains_that_share_no_class(capsys):
    expected = arrange("{c}/x{p}")
    assert "no class is in two domains. Pass --layout class/group" in refused("data")
    assert len(read("data", layout="domain/class").classes) == len(expected)
    assert "Warning: no class is in two domains" in capsys.readouterr().err


def test_dates_as_classes_are_pointed_out(capsys):
    arrange("{c}/202{n}")
    assert read("data").classes == ["2020", "2021"]
    assert "Warning: the classes are dates" in capsys.readouterr().err


def test_no_domain_column_gives_one_domain():
    expected = arrange("{s}/{d}/{c}")
    assert_reads({path: (None, *row[1:]) for path, row in expected.items()}, domain_column="none")


def test_sibling_folders_are_never_one_class():
    names = [".22 LR", ".308", "AA", "Aa", "CO", "Co", "aa"]
    touch(
        *(f"data/lab/{name}/1.jpg" for name in names),
        "data/lab/Dog/1.jpg",
        "data/field/dog/1.jpg",
        "data/field/Aa/1.jpg",
    )
    found = read("data")
    assert found.classes == sorted([*names, "Dog"])
    assert (found.rows["field/Aa/1.jpg"][1], found.rows["field/dog/1.jpg"][1]) == ("Aa", "Dog")


@pytest.mark.parametrize(
    ("pattern", "flags", "message"),
    [
        ("{d}/{c}", {"layout": "site/species"}, "names none of"),
        ("{c}", {"layout": "domain/*/class"}, "fits no folder"),
        ("{s}/{c}", {"splits": ["exrta=train"]}, "--splits names exrta"),
        ("{s}/{c}", {"splits": ["test=later"]}, "--splits takes NAME=train"),
        ("{s}/{c}", {"splits": ["test"]}, "--splits takes NAME=train"),
        ("images_00{n}/images", {}, "--split-file"),  # NIH's
        ("fold{n}/{s}/{c}", {}, "Give one of them"),
        ("{s}_images", {}, "it holds train.csv"),
    ],
)
def test_refusals(pattern, flags, message):
    arrange(pattern)
    touch("data/train.csv")
    assert message in refused("data", **flags)


@pytest.mark.parametrize("names", [("traindata", "testdata"), ("trainingset", "testingset"), ("trainimgs", "evalset")])
def test_split_words_that_run_into_the_next(names):
    assert_reads(arrange("{s}/{c}", dict(zip(names, ("train", "test"), strict=True))))


def test_a_domain_that_is_called_a_test_set_never_trains():
    touch(*(f"data/{domain}/{label}/0.jpg" for domain in ("source", "target", "target_test") for label in "ab"))
    assert "--splits none=train" in refused("data")
    rows = read("data", splits={"none": "train"}).rows
    assert rows["target_test/a/0.jpg"] == ("target", "a", "test")
    assert rows["source/b/0.jpg"] == ("source", "b", "train")
    assert read("data", layout="domain/class").rows["target_test/a/0.jpg"] == ("target_test", "a", None)
    dropped = read("data", splits={"target_test": "drop"})
    assert (len(dropped.rows), dropped.notes) == (4, {"dropped_splits": 2})


def test_numbered_splits_over_numbered_classes():
    touch(*(f"data/{split}/{label}/0.jpg" for split in range(3) for label in range(4)))
    rows = read("data", splits=dict(zip("012", PLAIN, strict=True))).rows
    assert rows == {f"{n}/{c}/0.jpg": ("data", c, split) for n, split in enumerate(PLAIN) for c in "0123"}


def test_class_and_split_in_one_name():
    touch(*(f"data/{label}_{split}/0.jpg" for label in ("cat", "dog") for split in PLAIN))
    assert read("data").rows == {f"{c}_{s}/0.jpg": ("data", c, s) for c in ("cat", "dog") for s in PLAIN}


def test_classes_that_sound_like_splits_above_a_lone_split():
    touch("data/test tube/raw/testing/0.jpg", "data/test tube/raw/trainval/0.jpg", "data/train/raw/testing/0.jpg")
    found = {row[1:] for row in read("data").rows.values()}
    assert found == {("test tube", "test"), ("test tube", "train"), ("train", "test")}


def test_masks_are_no_domain():
    touch(*(f"data/{kind}/{label}/0.png" for kind in ("images", "masks") for label in "ab"))
    assert "--layout images/class" in refused("data")
    assert sorted(read("data", layout="images/class").rows) == ["images/a/0.png", "images/b/0.png"]


def test_a_test_split_without_domains_is_not_lost():
    touch(*(f"data/{folder}/{label}/0.jpg" for folder in ("train/art", "train/photo", "test") for label in "ab"))
    assert "--domain-column none" in refused("data")
    assert read("data", domain_column="none").rows["test/b/0.jpg"] == ("data", "b", "test")


def test_a_folder_that_may_not_be_read_stops_prepare(monkeypatch):
    touch(*(f"data/{folder}/0.jpg" for folder in ("cat", "dog", "fox", "lost+found")))
    scandir, locked = os.scandir, {"lost+found"}

    def guarded(folder):  # permissions don't bind root
        if os.path.basename(str(folder)) in locked:
            raise PermissionError
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", guarded)
    assert read("data").classes == ["cat", "dog", "fox"]
    locked.add("fox")
    assert "folder fox" in refused("data")
    found = read("data", skip_unreadable=True)
    assert (found.classes, found.notes) == (["cat", "dog"], {"unreadable_folders": 1})
