"""Tables and lists as spreadsheets and scripts save them."""

import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mdlt_timm.data.prepare import prepare
from tests.data.pictures import put, refusal, rows, tree

EXPECTED = {
    f"Real World/{label}{split}.jpg": ("Real World", label, split)
    for label in ("007", "NA", "None", "7")
    for split in ("train", "val", "test")
}
LINES = ["path,domain,label,split", *(",".join([path, *row]) for path, row in EXPECTED.items())]
TABLE = "\n".join(LINES) + "\n"
VARIANTS = {
    "plain": TABLE,
    "bom and crlf": "\ufeff" + TABLE.replace("\n", "\r\n"),
    "semicolons": TABLE.replace(",", ";"),
    "tabs": TABLE.replace(",", "\t"),
    "spaces and quotes": "\n".join(", ".join(f'"{cell}"' for cell in line.split(",")) for line in LINES),
    "backslashes": TABLE.replace("/", "\\").replace("\nReal", "\n.\\Real"),
    "letter case": TABLE.replace(LINES[0], LINES[0].upper()).replace(".jpg", ".JPG").replace(",test", ",Test"),
    "underscore": TABLE.replace("Real World/", "real_world/"),
    "ids without extensions": TABLE.replace(".jpg", ""),
    "validation": TABLE.replace(",val", ",validation"),
    "index column": "\n".join(f"{number or ''},{line}" for number, line in enumerate(LINES)),
    "title": "Image list; label study,,,\n\nfile,exported today\n" + TABLE,
    "empty rows": TABLE.replace("test\n", "test\n,,,\n\n"),
    "joined tables": TABLE + TABLE,
}


@pytest.fixture
def source(tmp_path):
    for path in EXPECTED:
        put(tmp_path / "source", path)
    return tmp_path / "source"


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_way_of_saving_gives_the_same_rows(source, tmp_path, variant):
    (source / "table.csv").write_bytes(VARIANTS[variant].encode())
    prepare(source / "table.csv", tmp_path / "out")
    assert rows(tmp_path / "out") == EXPECTED


def test_named_columns_and_absolute_paths_under_a_root(source, tmp_path, mdlt):
    table = tmp_path / "table.csv"
    table.write_text(TABLE.replace(LINES[0], "Foto,Ort,Art,Teil").replace("\nReal", f"\n{source}/Real"))
    flags = ["--path-column=Foto", "--domain-column=ort", "--label-column=Art", "--split-column=Teil"]
    assert mdlt("prepare", table, "--root", source, "--out", tmp_path / "out", *flags)[0] == 0
    assert rows(tmp_path / "out") == EXPECTED


def test_parquet_with_typed_columns(source, tmp_path):
    splits = pa.array([row[2] for row in EXPECTED.values()]).dictionary_encode()
    columns = {"file": list(EXPECTED), "class": [10.0, 9.0] * 6, "domain": [3] * 12, "split": splits}
    pq.write_table(pa.table(columns), source / "table.parquet")
    assert prepare(source / "table.parquet", tmp_path / "out").classes == ["9", "10"]
    assert rows(tmp_path / "out") == {
        path: ("3", ("10", "9")[number % 2], row[2]) for number, (path, row) in enumerate(EXPECTED.items())
    }


def test_lists_take_the_split_from_their_names_and_classes_from_folders(tmp_path):
    expected = {}
    # One domain counts from 1, as PACS's lists do, and the other from 0.
    for domain, first in (("art", 1), ("photo", 0)):
        for word, split in (("train", "train"), ("crossval", "val"), ("test", "test")):
            paths = [put(tmp_path, f"{domain}/{label}/{word} 1.jpg") for label in ("zebra", "ant")]
            lines = [f"{path} {number}\n" for number, path in enumerate(paths, first)]
            (tmp_path / f"{domain}_{word}_kfold.txt").write_text("".join(lines))
            expected |= {path: (domain, path.split("/")[1], split) for path in paths}
    assert prepare(sorted(tmp_path.glob("*.txt")), tmp_path / "out").classes == ["zebra", "ant"]
    assert rows(tmp_path / "out") == expected


def test_a_list_of_one_flat_folder_keeps_its_numbers(tmp_path):
    paths = tree(tmp_path / "digits", {"images": 20})
    (tmp_path / "labels.txt").write_text("".join(f"{path} {number % 2}\n" for number, path in enumerate(paths)))
    prepare(tmp_path / "digits", tmp_path / "out", split_file=tmp_path / "labels.txt")
    found = rows(tmp_path / "out")
    assert [found[path][:2] for path in paths] == [("digits", "0"), ("digits", "1")] * 10


def test_resplit_passes_over_a_split_column_of_other_words(tmp_path):
    paths = tree(tmp_path, {"x": 10, "y": 10})
    (tmp_path / "table.csv").write_text("path,split\n" + "".join(f"{path},fold 1\n" for path in paths))
    prepare(tmp_path / "table.csv", tmp_path / "out", resplit=True)
    assert {row[1:] for row in rows(tmp_path / "out").values()} == {
        (label, split) for label in "xy" for split in ("train", "val", "test")
    }


def official(root):
    """A table in the benchmarks' form, whose numbers don't follow the alphabet."""
    lines = ["env,label,path,split"]
    for number, path in enumerate(tree(root, {"art/zebra": 12, "art/ant": 12})):
        lines.append(f"art,{number // 12},{path},{('train', 'val', 'test')[number % 3]}")
    return "\n".join(lines)


def test_a_split_file_names_classes_by_folder_and_leaves_out_the_unlisted(tmp_path):
    (tmp_path / "split.csv").write_text(official(tmp_path / "source/kfold"))
    tree(tmp_path / "source/kfold", {"art/bee": 3})
    manifest = prepare(tmp_path / "source", tmp_path / "out", split_file=tmp_path / "split.csv")
    assert (manifest.classes, manifest.notes, manifest.official_split) == (["zebra", "ant"], {"unlisted": 3}, False)
    assert rows(tmp_path / "out")["kfold/art/ant/001.jpg"] == ("art", "ant", "val")


def test_class_numbers_saved_as_decimals(tmp_path):
    (tmp_path / "split.csv").write_text(official(tmp_path).replace(",art/", ".0,art/"))
    assert prepare(tmp_path / "split.csv", tmp_path / "out").classes == ["zebra", "ant"]


def test_a_number_that_contradicts_its_folder_is_a_correction(tmp_path):
    (tmp_path / "split.csv").write_text(official(tmp_path).replace("0,art/zebra/004", "1,art/zebra/004"))
    assert prepare(tmp_path / "split.csv", tmp_path / "out").classes == ["zebra", "ant"]
    assert rows(tmp_path / "out")["art/zebra/004.jpg"] == ("art", "ant", "val")


def test_an_image_with_two_labels_is_left_out_and_counted(source, tmp_path):
    (source / "table.csv").write_text(TABLE + "Real World/7val.jpg,Real World,NA,val")
    assert prepare(source / "table.csv", tmp_path / "out").notes["several_labels"] == 1
    assert rows(tmp_path / "out").keys() == EXPECTED.keys() - {"Real World/7val.jpg"}


@pytest.mark.parametrize(
    ("table", "flags", "message"),
    [
        (TABLE + "Real World/7val.jpg,Real World,7,test", [], "7val.jpg has two splits"),
        (TABLE + "../x.jpg,Real World,7,test", [], "line 14: the path '../x.jpg' leaves the root"),
        (TABLE + "/elsewhere/x.jpg,Real World,7,test", [], "leaves the root"),
        (TABLE + "C:\\x.jpg,Real World,7,test", [], "leaves the root"),
        (TABLE + ",Real World,7,test", [], "line 14 has a label but no path"),
        (TABLE + "x.jpg,Real World,7,test,cat", [], "line 14 has more cells"),
        (TABLE + '"x.jpg,Real World,7,test', [], "Check its quotes"),
        (TABLE.replace("7,test", "7,holdout"), [], "the split 'holdout'"),
        (TABLE.replace("7,test", "7,"), [], "has no split"),
        (TABLE.replace(",Real World,7,", ",,7,"), [], "has no domain"),
        (TABLE.replace("path,", "where,").replace(".jpg", ""), [], "--path-column"),
        (TABLE.replace("label,", "Art,"), [], "--label-column"),
        (TABLE.replace("domain,", "Label,"), [], "two columns"),
        (TABLE.replace("\nReal World/", "\nother/"), [], "none of the listed images"),
        (TABLE, ["--label-column", "lable"], "Did you mean 'label'"),
        ("\udcd0\udccf\x11\udce0\0\0\udc81", [], "no table that can be read"),
        (LINES[0], [], "names no images"),
        ("", [], "--path-column"),
        ("a.jpg 1\nb.jpg\n", [], "line 2 is not `path label`"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "",
)
def test_refusals(source, tmp_path, mdlt, table, flags, message):
    (source / "table.csv").write_bytes(table.encode(errors="surrogateescape"))
    assert message in refusal(mdlt, source / "table.csv", "--out", tmp_path / "out", *flags)


def test_every_missing_or_unreadable_image_is_listed_and_stops_the_command(source, tmp_path, mdlt):
    lost = {f"gone{number}.jpg": "missing" for number in range(30)} | {put(source, "empty.jpg", b""): "is empty"}
    (source / "table.csv").write_text(TABLE + "".join(f"{path},Real World,7,train\n" for path in lost))
    command = ["prepare", source / "table.csv", "--out", tmp_path / "out"]
    status, _, err = mdlt(*command)
    listed = dict(line.split(": ", 1) for line in err.splitlines())
    assert status == 1
    assert all(reason in listed[path] for path, reason in lost.items())
    assert "31 of 43" in listed["mdlt"]
    assert not (tmp_path / "out/manifest.json").exists()

    assert mdlt(*command, "--skip-unreadable")[0] == 0
    assert rows(tmp_path / "out") == EXPECTED
    assert json.loads((tmp_path / "out/manifest.json").read_text())["notes"]["unreadable"].keys() == lost.keys()


def test_real_images_keep_their_split_row_for_row(shared, tmp_path):
    table = shared / "data/splits/PACS-LT.csv"
    manifest = prepare(shared / "data/pacs-lt", tmp_path / "out", split_file=table)
    with table.open() as file:
        listed = list(csv.DictReader(file))
    assert rows(tmp_path / "out") == {
        row["path"]: (row["env"], manifest.classes[int(row["label"])], row["split"]) for row in listed
    }
    assert manifest.classes == ["dog", "elephant", "giraffe", "guitar", "horse", "house", "person"]
