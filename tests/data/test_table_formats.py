"""One table in the encodings and file formats that people save it in."""

import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.data.reading import (
    here,  # noqa: F401
    labels,
    read,
    refused,
    touch,
    write,
)
from tests.data.voles import VOLES, lines

RECORDS = [{"path": path, "label": label} for path, label in VOLES.items()]


@pytest.mark.parametrize(
    ("name", "content", "encoding"),
    [
        ("excel.csv", lines("{};{}\r", "path;label\r"), "cp1252"),
        ("unicode.txt", lines("{}\t{}", "path\tlabel"), "utf-16"),
        ("powershell.txt", lines("{} {}"), "utf-16"),
        ("sep.csv", ["sep=;", *lines("{};{}", "path;label")], "utf-8-sig"),
        ("mac.csv", "\r".join(lines("{},{}", "path,label")), "utf-8"),
        ("bare.csv", lines("{},{}"), "utf-8"),
        ("turned.csv", lines("{1},{0}"), "utf-8"),
        ("numbered.csv", lines("{},{odd},{}"), "utf-8"),
        ("indexed.csv", lines("{id},{},{}"), "utf-8"),
        ("ids.csv", lines("{id},{1}"), "utf-8"),
        ("ids.txt", lines("{id} {1}"), "utf-8"),  # FGVC-Aircraft
        ("kaggle.csv", lines("{id},{1}", "id,breed"), "utf-8"),
        ("german.csv", lines("{};{}", "Datei;Art"), "utf-8"),
        (
            "timelapse.csv",
            lines("x,{id}.jpg,img,false,{1}", "RootFolder,File,RelativePath,DeleteFlag,Species"),
            "utf-8",
        ),
        ("rows.jsonl", list(map(json.dumps, RECORDS)), "utf-8"),
        ("rows.json", json.dumps(RECORDS), "utf-8"),
        ("pairs.json", json.dumps(list(VOLES.items())), "utf-8"),
        ("mapping.json", json.dumps(VOLES, ensure_ascii=False), "utf-8"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_formats(name, content, encoding):
    touch(*VOLES)
    assert labels(read(write(name, content, encoding))) == VOLES


def test_utf8_stays_utf8_however_odd_its_names():
    names = ["🦊 キツネ", "±½§¤", "Ã©"]
    touch("0.jpg", "1.jpg", "2.jpg")
    table = write("t.csv", ["path,label", *(f"{number}.jpg,{name}" for number, name in enumerate(names))])
    assert read(table).classes == sorted(names)


def test_a_workbook_with_notes_and_a_sheet_for_each_split():
    touch(*VOLES)
    book = openpyxl.Workbook()
    book.active.append(["Labelled in May"])
    for title, paths in (("Train", list(VOLES)[:8]), ("Test", list(VOLES)[8:])):
        sheet = book.create_sheet(title)
        for row in (["Survey"], [], ["File name", "Species", "Site"], *([path, VOLES[path], 7.0] for path in paths)):
            sheet.append(row)
    book["Train"]["B4"] = "#N/A"
    book.save("labels.xlsx")
    found = read("labels.xlsx")
    assert found.rows == {path: ("7", VOLES[path], "train" if n < 8 else "test") for n, path in enumerate(VOLES) if n}
    assert found.notes == {"unlabelled": 1}
    assert "not a whole Excel workbook" in refused(write("cut.xlsx", "PK"))


def test_metadata_parquet_describes_its_folder():
    for split in ("train", "test"):
        touch(*(f"repo/{split}/{path}" for path in VOLES))
        pq.write_table(
            pa.table({"file_name": list(VOLES), "label": list(VOLES.values())}), f"repo/{split}/metadata.parquet"
        )
    assert read("repo").rows == {
        f"{split}/{path}": ("repo", VOLES[path], split) for split in ("train", "test") for path in VOLES
    }


@pytest.mark.parametrize(
    "content",
    [
        {"path": list(VOLES), "label": list(VOLES.values())},
        {"path": dict(enumerate(VOLES)), "label": dict(enumerate(VOLES.values()))},
        {path: {"label": label} for path, label in VOLES.items()},
        [{"path": path, "meta": {"species": label}, "prediction": {"label": "x"}} for path, label in VOLES.items()],
    ],
    ids=["columns", "pandas", "by path", "nested"],
)
def test_other_shapes_of_json(content):
    touch(*VOLES)
    assert labels(read(write("t.json", json.dumps(content)))) == VOLES


def test_merged_cells_hold_for_each_of_their_rows():
    touch(*(f"{n}.jpg" for n in range(4)))
    book = openpyxl.Workbook()
    rows = [["0.jpg", "a", 7], ["1.jpg"], ["2.jpg", "b"], ["3.jpg", None, 8]]
    for row in (["Survey"], ["Image", "Label", "Patient No"], *rows):
        book.active.append(row)
    for span in ("A1:C1", "B3:B4", "B5:B6", "C3:C5"):
        book.active.merge_cells(span)
    book.save("t.xlsx")
    found = read("t.xlsx")
    assert list(labels(found).values()) == list("aabb")
    assert list(found.groups.values()) == ["7", "7", "7", "8"]
