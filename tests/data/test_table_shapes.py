"""Tables and lists in the shapes of public data sets."""

import json
from itertools import product

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.data.reading import here, read, refused, touch, write  # noqa: F401

VOLES = {f"img/{number}.jpg": ("Rötelmaus", "Écureuil roux")[number % 2] for number in range(12)}
RECORDS = [{"path": path, "label": label} for path, label in VOLES.items()]


def labels(found):
    return {path: row[1] for path, row in found.rows.items()}


def splits(found):
    return {path: row[2] for path, row in found.rows.items()}


def domains(found):
    return {row[0] for row in found.rows.values()}


def lines(form, header=None):
    rows = [
        form.format(path, label, id=path[4:-4], odd=n % 2, half=n // 6) for n, (path, label) in enumerate(VOLES.items())
    ]
    return [header, *rows] if header else rows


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


def test_further_columns_of_a_list_are_no_part_of_the_class():
    touch(*VOLES)
    odd = {path: str(number % 2) for number, path in enumerate(VOLES)}
    assert labels(read(write("a.txt", lines("{} {odd} {half}")))) == odd
    assert labels(read(write("a.txt", lines("{} {odd} site{half}")))) == odd
    assert (
        labels(read(write("a.txt", ["#Image CLASS-ID SPECIES", *lines("{id} {odd} {half} 1")]))) == odd
    )  # Oxford Pets
    assert domains(read(write("a.txt", lines("{} s{half} {odd}", "path site label")))) == {"s0", "s1"}
    assert read(write("a.txt", lines("{} grade {odd}"))).classes == ["grade 0", "grade 1"]
    for form in ("{} {} site{half}", "{} {} {half}", "{}\t{}\t{half}"):
        assert "--label-column 2" in refused(write("a.txt", lines(form)))
        found = read("a.txt", label_column=2, domain_column=3)
        assert (labels(found), len(domains(found))) == (VOLES, 2)


def test_folders_that_are_sites_do_not_pick_the_label_of_a_table_without_header():
    rows = [(f"{site}/{label}.jpg", site, label) for site in ("north", "south") for label in ("fox", "hare")]
    touch(*(row[0] for row in rows))
    assert "--label-column" in refused(write("t.csv", map(",".join, rows)))


@pytest.mark.parametrize("change", ["one", "class", "all", "numbers"])
def test_a_table_that_corrects_labels_keeps_the_folders_domains_and_split(change):
    expected = {}
    for split, domain, label, number in product(("train", "test"), "ab", ("cat", "dog"), range(3)):
        name = {"class": {"dog": "wolf"}, "all": {"dog": "Hund", "cat": "Katze"}}.get(change, {}).get(label, label)
        expected[f"{split}/{domain}/{label}/{number}.jpg"] = (domain, name, split)
    touch(*expected)
    expected["test/b/dog/2.jpg"] = ("b", expected["test/b/cat/2.jpg"][1], "test")
    cell = {"cat": "0", "dog": "1"} if change == "numbers" else {}
    table = ["path,label", *(f"{path},{cell.get(row[1], row[1])}" for path, row in expected.items())]
    assert read(write("labels.csv", table)).rows == expected
    assert read(write("train_labels.csv", table)).rows == expected


def test_places_lt():
    places = ["a/airfield", "b/bakery/shop", "b/barn", "g/garage/indoor", "g/garage/outdoor", "m/market/indoor"]
    names = [place[2:] for place in places]
    expected = {}
    for split, form in (("train", "data_256/{}/0"), ("val", "data_256/{}/1"), ("test", "val_256/Places365_val_{1}")):
        paths = {
            f"{form.format(place, number)}{n}.jpg": number for number, place in enumerate(places) for n in range(2)
        }
        write(f"Places_LT_{split}.txt", [f"{path} {number}" for path, number in paths.items()])
        expected |= {path: ("places", names[number], split) for path, number in paths.items()}
    touch(*(f"places/{path}" for path in expected))
    found = read([f"Places_LT_{split}.txt" for split in ("train", "val", "test")], root="places")
    assert (found.rows, found.classes) == (expected, names)


@pytest.mark.parametrize("test", ["val/{}/v", "val/ILSVRC2012_val_{}"])
def test_imagenet_lt_tests_on_the_val_folder(test):
    expected = {}
    for split, form in (("train", "train/{}/a"), ("val", "train/{}/b"), ("test", test)):
        paths = {f"{form.format(f'n0{number}')}.JPEG": number for number in range(3)}
        write(f"ImageNet_LT_{split}.txt", [f"{path} {number}" for path, number in paths.items()])
        expected |= {path: ("in", f"n0{number}", split) for path, number in paths.items()}
    touch(*(f"in/{path}" for path in expected))
    assert read("in", split_file=[f"ImageNet_LT_{split}.txt" for split in ("train", "val", "test")]).rows == expected


def test_lists_of_ids_in_class_folders():  # Food-101
    expected = {}
    for split, number in (("train", 1), ("test", 2)):
        write(f"food/meta/{split}.txt", [f"{label}/{number}" for label in ("pie", "soup")])
        expected |= {f"images/{label}/{number}.jpg": ("images", label, split) for label in ("pie", "soup")}
    touch(*(f"food/{path}" for path in expected))
    assert read("food", split_file=["food/meta/train.txt", "food/meta/test.txt"]).rows == expected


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


def test_ham10000_has_ids_in_two_folders_and_a_copy_of_each(capsys):
    rows = ["lesion_id,image_id,dx,dx_type,age,sex,localization"]
    for n in range(8):
        for folder in ("HAM10000_images_part", "ham10000_images_part"):
            write(f"ham/{folder}_{n // 4}/ISIC_{n}.jpg", str(n))
        rows.append(f"{'Hh'[n % 2]}AM_{n // 2},ISIC_{n},{('nv', 'mel')[n // 2 % 2]},histo,80.0,male,scalp")
    found = read("ham", split_file=write("ham/meta.csv", rows))
    assert found.rows == {
        f"HAM10000_images_part_{n // 4}/ISIC_{n}.jpg": ("ham", ("nv", "mel")[n // 2 % 2], None) for n in range(8)
    }
    assert list(found.groups.values()) == [f"ham_{n // 2}" for n in range(8)]
    assert "the same lesion_id stay in one split (--group none" in capsys.readouterr().err
    assert set(read("ham/meta.csv", group="none").groups.values()) == {None}


def test_a_blank_patient_is_grouped_by_lesion():
    touch(*(f"{n}.jpg" for n in range(6)))
    cells = ["P1,L1", "p1,L2", "P2,L3", ",L4", "NA,L4", ",L5"]
    groups = list(
        read(
            write("t.csv", ["path,label,Patient ID,lesion_id", *(f"{n}.jpg,x,{cell}" for n, cell in enumerate(cells))])
        ).groups.values()
    )
    assert [groups.index(group) for group in groups] == [0, 0, 2, 3, 3, 5]


def test_an_id_that_is_in_train_and_test_is_never_taken_from_the_wrong_one():
    touch(*(f"k/{split}/{n}.jpg" for split in ("train", "test") for n in range(4)), "k/test/4.jpg")
    table = ["id,label", *(f"{n},{'ab'[n % 2]}" for n in range(5))]
    found = read("k", split_file=write("train.csv", table))
    assert set(found.rows) == {*(f"train/{n}.jpg" for n in range(4)), "train/4"}
    assert found.notes == {"missing": 1, "unlisted": 5}
    assert "may be any of test/0.jpg, train/0.jpg" in refused("k", split_file=write("labels.csv", table))


def test_one_hot_labels():
    names = ["MEL", "NV", "BCC"]
    touch(*(f"in/ISIC_{n}.jpg" for n in range(6)))
    rows = [f"ISIC_{n}," + ",".join(str(float(n % 3 == k)) for k in range(4)) + f",{n % 2}" for n in range(6)]
    found = read("in", split_file=write("truth.csv", ["image,MEL,NV,BCC,UNK,score_weight", *rows]))
    assert (labels(found), found.classes) == ({f"ISIC_{n}.jpg": names[n % 3] for n in range(6)}, names)


@pytest.mark.parametrize(("one", "zero"), [("1,0", "0,0"), ("1.00E+00", "0.00E+00"), ("TRUE", "FALSE"), ("1", "")])
def test_one_hot_labels_from_a_spreadsheet(one, zero):
    touch(*VOLES)
    rows = [";".join([path, *[one, zero][:: 1 - n % 2 * 2]]) for n, path in enumerate(VOLES)]
    found = read(write("t.csv", ["image;Rötelmaus;Écureuil roux", ";(0/1);(0/1)", *rows, "Total;6;6"]))
    assert (labels(found), found.notes) == (VOLES, {})


def test_folders_that_are_the_domains_are_not_taken_for_classes():
    touch("north/1.jpg", "south/1.jpg")
    assert "--label-column" in refused(
        write("t.csv", ["path,site,Art", "north/1.jpg,North,Reh", "south/1.jpg,South,Reh"])
    )


def test_roboflow_classes_files():
    for split in ("train", "valid", "test"):
        ticks = ["1, 0", "0, 1"] * 5 + ["1, 1"] * (split == "train")
        touch(*(f"rf/{split}/{n}_jpg.rf.ab.jpg" for n in range(len(ticks))))
        write(
            f"rf/{split}/_classes.csv",
            ["filename, cat, dog", *(f"{n}_jpg.rf.ab.jpg, {row}" for n, row in enumerate(ticks))],
        )
    found = read("rf")
    assert found.rows == {
        f"{split}/{n}_jpg.rf.ab.jpg": ("rf", ("cat", "dog")[n % 2], split.removesuffix("id"))
        for split in ("train", "valid", "test")
        for n in range(10)
    }
    assert found.notes == {"several_labels": 1}


def test_nih_has_labels_in_one_table_and_splits_in_two_lists():
    findings = ["No Finding", "Mass", "Effusion|Mass", "Effusion", "Mass", "No Finding"]
    paths = [f"images_00{n // 3}/images/{n // 2}_00{n % 2}.png" for n in range(6)]
    names = [path.rpartition("/")[2] for path in paths]
    touch(*(f"nih/{path}" for path in paths))
    write(
        "Data_Entry.csv",
        [
            "Image Index,Finding Labels,Follow-up #,Patient ID",
            *(f"{names[n]},{findings[n]},{n % 2},{n // 2}" for n in range(6)),
        ],
    )
    found = read(
        "nih", split_file=["Data_Entry.csv", write("train_val_list.txt", names[:4]), write("test_list.txt", names[4:])]
    )
    assert found.rows == {paths[n]: ("nih", findings[n], "train" if n < 4 else "test") for n in range(6) if n != 2}
    assert (found.notes, found.groups[paths[5]]) == ({"several_labels": 1}, "2")


def test_chexpert_is_asked_for_its_finding_and_grouped_by_its_paths():
    cells = ["1.0,,1.0", ",-1.0,1.0", "0.0,1.0,0.0", "1.0,1.0,"]
    paths = {
        split: [f"{split}/patient{first + n // 2}/study{n % 2 + 1}/view1.jpg" for n in range(4)]
        for split, first in (("train", 0), ("valid", 2))
    }
    touch(*(f"CheXpert/{path}" for some in paths.values() for path in some))
    tables = [
        write(
            f"CheXpert/{split}.csv",
            [
                "Path,Sex,Edema,Fracture,Pleural Effusion",
                *(f"CheXpert/{path},Male,{row}" for path, row in zip(some, cells, strict=True)),
            ],
        )
        for split, some in paths.items()
    ]
    assert "not one-hot: Edema, Fracture, Pleural Effusion (one cell holds '-1.0'). Pass --label-column" in refused(
        tables
    )
    found = read(tables, label_column="Pleural Effusion")
    assert found.rows == {
        some[n]: ("CheXpert", "110"[n], split.removesuffix("id")) for split, some in paths.items() for n in range(3)
    }
    assert found.groups == {path: path.split("/")[1] for path in found.rows}


@pytest.mark.parametrize("copy", ["{site}/u{n}.JPG", "u{n}.JPG", "{site}/IMG_{n}.JPG"])
def test_wildlife_insights(copy):
    taxa = {
        "Red Fox": "0,Mammalia,Carnivora,Canidae,Vulpes,vulpes,Red Fox",
        "Great Tit": "0,Aves,Passeriformes,Paridae,Parus,major,Great Tit",
        "Blank": "1,,,,,,Blank",
        "Mus spretus": "0,Mammalia,Rodentia,Muridae,Mus,spretus,",
        "Aves": "0,Aves,,,,,",
    }
    rows = ["project_id,deployment_id,image_id,filename,location,is_blank,class,order,family,genus,species,common_name"]
    expected = {}
    for n, (site, name) in enumerate(product(("north", "south"), taxa)):
        rows.append(f"7,{site},u{n},IMG_{n}.JPG,gs://bucket/deployment/{site}/u{n}.JPG,{taxa[name]}")
        expected[copy.format(site=site, n=n)] = (site, name, None)
    touch(*(f"wi/{path}" for path in expected))
    assert read("wi", split_file=write("images.csv", rows)).rows == expected


@pytest.mark.parametrize("column", ["location", "Site", "hospital", "deployment_id", "deploymentID"])
def test_usual_names_of_domains(column):
    touch(*VOLES)
    table = write("t.csv", lines("{},{},{half}", f"path,common_name,{column}"))
    assert (labels(read(table)), domains(read(table))) == (VOLES, {"0", "1"})
    assert len(domains(read(table, domain_column="none"))) == 1


def test_marks_of_no_value_are_no_classes():
    cells = ["#N/A", "#REF!", "NULL", "", "NA", "None"]
    touch(*(f"{n}.jpg" for n in range(6)))
    found = read(write("t.csv", ["path,label", *(f"{n}.jpg,{cell}" for n, cell in enumerate(cells))]))
    assert (found.classes, found.notes) == (["NA", "None"], {"unlabelled": 4})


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


@pytest.mark.parametrize(
    ("column", "cells", "classes"),
    [
        ("label", ["['rust']", "['leaf scab']", "['rust', 'leaf scab']", "[]"], ["leaf scab", "rust"]),
        ("labels", ["rust", "scab", "scab rust"], ["rust", "scab"]),
        ("target", ["0", "16", "0 16"], ["0", "16"]),
        ("label", ["tiger", "shark", "tiger shark"], ["shark", "tiger", "tiger shark"]),
    ],
)
def test_several_labels_in_a_cell(column, cells, classes):
    touch(*(f"{n}.jpg" for n in range(len(cells))))
    found = read(write("t.csv", [f"path,{column}", *(f'{n}.jpg,"{cell}"' for n, cell in enumerate(cells))]))
    assert found.classes == classes
    assert len(found.rows) + sum(found.notes.values()) == len(cells)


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


def test_lists_of_ids_by_split_in_json():
    expected = {f"{label}/{split[:2]}.jpg": split for label in ("cat", "dog") for split in ("train", "test")}
    touch(*expected)
    content = {"train": ["cat/tr", "dog/tr"], "test": ["cat/te", "dog/te"]}
    assert splits(read(write("t.json", json.dumps(content)))) == expected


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
