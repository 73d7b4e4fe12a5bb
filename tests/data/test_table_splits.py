"""How tables and lists say which split an image is in."""

import json

import pytest

from tests.data.reading import (
    here,  # noqa: F401
    read,
    refused,
    splits,
    touch,
    write,
)


@pytest.mark.parametrize("test", ["val/{}/v", "val/ILSVRC2012_val_{}"])
def test_imagenet_lt_tests_on_the_val_folder(test):
    expected = {}
    for split, form in (("train", "train/{}/a"), ("val", "train/{}/b"), ("test", test)):
        paths = {f"{form.format(f'n0{number}')}.JPEG": number for number in range(3)}
        write(f"ImageNet_LT_{split}.txt", [f"{path} {number}" for path, number in paths.items()])
        expected |= {path: ("in", f"n0{number}", split) for path, number in paths.items()}
    touch(*(f"in/{path}" for path in expected))
    assert read("in", split_file=[f"ImageNet_LT_{split}.txt" for split in ("train", "val", "test")]).rows == expected


def test_wilds_words_and_numbers():
    words = ["train", "id_val", "id_test", "val", "test"]
    touch(*(f"train/u{n}.jpg" for n in range(5)))
    for names, flags in ((words, {}), ("01234", {"splits": ["0=train", "1=val", "2=test", "3=val", "4=test"]})):
        write(
            "metadata.csv",
            [
                ",split,location,y,seq_id,filename",
                *(f"{n},{names[n]},{n // 3},{n % 2},s{n},u{n}.jpg" for n in range(5)),
            ],
        )
        found = read("metadata.csv", **flags)
        assert found.rows == {
            f"train/u{n}.jpg": (str(n // 3), str(n % 2), words[n].removeprefix("id_")) for n in range(5)
        }
    assert "--splits 0=USE 1=USE" in refused("metadata.csv")


def test_splits_of_several_words_in_file_names():  # Caltech Camera Traps
    names = ["train", "cis_test", "trans_test"]
    touch(*(f"{name}.jpg" for name in names))
    tables = [write(f"{name}_annotations.csv", ["path,label", f"{name}.jpg,fox"]) for name in names]
    assert splits(read(tables, splits={"cis_test": "val"})) == {
        "train.jpg": "train",
        "cis_test.jpg": "val",
        "trans_test.jpg": "test",
    }


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("Usage", ("Training", "PublicTest")),
        ("is_training_image", "10"),
        ("train", "10"),
        ("is_test", ("False", "True")),
        ("training", "10"),
        ("In Test Set", "01"),
        ("holdout", "01"),
    ],
)
def test_a_split_column_of_another_name(column, cells):
    touch("0.jpg", "1.jpg")
    table = write("t.csv", [f"path,label,{column}", *(f"{n}.jpg,fox,{cell}" for n, cell in enumerate(cells))])
    assert splits(read(table)) == {"0.jpg": "train", "1.jpg": "test"}


@pytest.mark.parametrize(
    ("column", "cells"), [("phase", ("learn", "test")), ("data_split", "01"), ("train_test", "01"), ("is_test", "NY")]
)
def test_a_split_column_of_another_name_with_other_words(column, cells):
    touch("0.jpg", "1.jpg")
    table = write("t.csv", [f"path,label,{column}", *(f"{n}.jpg,fox,{cell}" for n, cell in enumerate(cells))])
    assert f"--splits {cells[0]}=USE" in refused(table)


def test_a_named_column_may_be_in_one_table_of_several():  # CelebA
    touch("img/0.jpg", "img/1.jpg")
    tables = [
        write("attr.csv", ["image_id,Bald,Male", "0.jpg,1,-1", "1.jpg,1,1"]),
        write("part.csv", ["image_id,partition", "0.jpg,0", "1.jpg,2"]),
    ]
    found = read("img", split_file=tables, label_column="Male", splits={0: "train", 2: "test"})
    assert found.rows == {"0.jpg": ("img", "-1", "train"), "1.jpg": ("img", "1", "test")}
    assert "Did you mean 'Male'" in refused("img", split_file=tables, label_column="Mael")


def test_an_id_that_is_in_train_and_test_is_never_taken_from_the_wrong_one():
    touch(*(f"k/{split}/{n}.jpg" for split in ("train", "test") for n in range(4)), "k/test/4.jpg")
    table = ["id,label", *(f"{n},{'ab'[n % 2]}" for n in range(5))]
    found = read("k", split_file=write("train.csv", table))
    assert set(found.rows) == {*(f"train/{n}.jpg" for n in range(4)), "train/4"}
    assert found.notes == {"missing": 1, "unlisted": 5}
    assert "may be any of test/0.jpg, train/0.jpg" in refused("k", split_file=write("labels.csv", table))


@pytest.mark.parametrize("names", [("is_train", "is_val", "is_test"), ("train", "val", "test"), ("is_val", "is_test")])
def test_a_column_of_ticks_for_each_split(names):
    expected = {f"{split}.jpg": split for split in ("train", "val", "test")}
    touch(*expected)
    rows = [",".join([path, "fox", *(str(split in name) for name in names)]) for path, split in expected.items()]
    assert splits(read(write("t.csv", [",".join(["path", "label", *names]), *rows]))) == expected


@pytest.mark.parametrize(("column", "cells"), [("valid", "10"), ("test", ("PCR", "swab")), ("Notes", ("test", ""))])
def test_columns_that_only_sound_like_splits(column, cells):
    touch("0.jpg", "1.jpg")
    table = write("t.csv", [f"path,label,{column}", *(f"{n}.jpg,fox,{cell}" for n, cell in enumerate(cells))])
    assert set(splits(read(table)).values()) == {None}


@pytest.mark.parametrize("name", ["{}list01.csv", "{}/labels.csv"])
def test_a_split_in_a_tables_name_or_folder(name):
    touch("img/train.jpg", "img/test.jpg")
    tables = [write(name.format(split), ["path,label", f"img/{split}.jpg,fox"]) for split in ("train", "test")]
    assert splits(read(tables)) == {"img/train.jpg": "train", "img/test.jpg": "test"}


def test_a_test_folder_beside_one_of_no_split():
    paths = [f"{folder}/{n}.jpg" for folder in ("scans", "scans_test") for n in range(4)]
    touch(*paths)
    table = write("t.csv", ["path,label", *(f"{path},{'ab'[n % 2]}" for n, path in enumerate(paths))])
    assert list(splits(read(table, splits={"none": "train"})).values()) == ["train"] * 4 + ["test"] * 4


def test_lists_of_ids_by_split_in_json():
    expected = {f"{label}/{split[:2]}.jpg": split for label in ("cat", "dog") for split in ("train", "test")}
    touch(*expected)
    content = {"train": ["cat/tr", "dog/tr"], "test": ["cat/te", "dog/te"]}
    assert splits(read(write("t.json", json.dumps(content)))) == expected
