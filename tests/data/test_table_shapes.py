"""Tables and lists in the shapes of public data sets: their paths, labels, domains and groups."""

from itertools import product

import pytest

from tests.data.reading import (
    domains,
    here,  # noqa: F401
    labels,
    read,
    refused,
    touch,
    write,
)
from tests.data.voles import VOLES, lines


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


def test_lists_of_ids_in_class_folders():  # Food-101
    expected = {}
    for split, number in (("train", 1), ("test", 2)):
        write(f"food/meta/{split}.txt", [f"{label}/{number}" for label in ("pie", "soup")])
        expected |= {f"images/{label}/{number}.jpg": ("images", label, split) for label in ("pie", "soup")}
    touch(*(f"food/{path}" for path in expected))
    assert read("food", split_file=["food/meta/train.txt", "food/meta/test.txt"]).rows == expected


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
