"""Folders, archives, webdataset shards and Hugging Face datasets all give the same images under the same names."""

import io
import json
import os
import shutil
import tarfile
import zipfile

import pytest

from mdlt_timm.data.prepare import prepare
from tests.data.pictures import counts, encoded, jpegs, picture, put, refusal, rows, tree
from tests.data.reading import read, refused

SAMPLES = [
    (domain, label, split)
    for domain in ("art", "photo")
    for label in ("train", "cat")  # DomainNet has trains
    for split in ("train", "val", "test")
]


def jpeg(sample):
    return encoded(picture("/".join(sample)))


def assert_holds_samples(out, expected=None):
    """Each image is known by its bytes, since paths differ from source to source."""
    meaning, stored = rows(out), jpegs(out)
    assert len(meaning) == len(SAMPLES)
    assert {stored[path]: meaning[path] for path in meaning} == {
        jpeg(sample): expected(*sample) if expected else sample for sample in SAMPLES
    }


def arrange(root, pattern):
    for sample in SAMPLES:
        put(root, pattern.format(*sample).replace("/val/", "/Validation/"), jpeg(sample))
    return root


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


def webdataset(folder, members):
    folder.mkdir()
    for number, sample in enumerate(SAMPLES):
        with tarfile.open(folder / f"pets-{sample[2]}-{number % 2}.tar", "a") as tar:
            # Keys repeat from shard to shard, and the pickle would fail if it were loaded.
            for extension, content in {"jpg": jpeg(sample), "pkl": b"broken", **members(*sample)}.items():
                info = tarfile.TarInfo(f"{number // 6}.{extension}")
                info.size = len(content)
                tar.addfile(info, io.BytesIO(content))
    return folder


def test_webdataset_shards_with_named_json_keys(tmp_path, mdlt):
    webdataset(tmp_path / "wds", lambda domain, label, _: {"json": json.dumps({"at": domain, "is": label}).encode()})
    pattern = tmp_path / "wds/pets-{train,val,test}-{0..1}.tar"
    assert "--label-column" in refusal(mdlt, pattern, "--out", tmp_path / "out")
    assert mdlt("prepare", pattern, "--out", tmp_path / "out", "--domain-column=at", "--label-column=is")[0] == 0
    assert_holds_samples(tmp_path / "out")


def test_webdataset_shards_with_cls_members(tmp_path):
    webdataset(tmp_path / "wds", lambda domain, label, _: {"cls": b"%d" % len(label), "domain.txt": domain.encode()})
    prepare(tmp_path / "wds", tmp_path / "out")
    assert_holds_samples(tmp_path / "out", lambda domain, label, split: (domain, str(len(label)), split))


def tar_of(path, members):
    with tarfile.open(path, "w") as tar:
        for name, content in members:
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return path


def test_every_image_of_a_webdataset_is_stored_or_counted(tmp_path):
    keys = ["0001", "gate_22.05.1", "gate_22.05.2", "v1.0/a.b", "0001"]  # joined tars repeat a key
    members = [(f"{key}.{kind}", b"%d" % n) for n, key in enumerate(keys) for kind in ("jpg", "cls")]
    members += [("gate_22.05.1.mask.png", b"-"), ("gate_22.05.3.jpg", b"-")]
    tar_of(tmp_path / "a-test-0.tar", [("9.jpg", b"-")])
    tar_of(tmp_path / "a-train-0.tar", members)
    found = read(tmp_path, tmp_path / "out/work")
    assert sorted((found.locations[path].read(), row[1]) for path, row in found.rows.items()) == [
        (b"%d" % n, str(n)) for n in range(5)
    ]
    assert found.notes == {"unlabelled": 2, "further_images": 1}


def test_a_webdataset_shard_of_another_split(tmp_path):
    for name in ("train", "id_test", "extra"):
        tar_of(tmp_path / f"{name}-0.tar", [("0.jpg", b"-"), ("0.cls", b"1")])
    assert "extra-0.tar/0.jpg has no split" in refused(tmp_path)
    found = read(tmp_path, splits=["extra=drop"])
    assert {path: row[2] for path, row in found.rows.items()} == {
        "train-0.tar/0.jpg": "train",
        "id_test-0.tar/0.jpg": "test",
    }


def test_our_own_shards_are_a_source_here_and_on_the_hub(tmp_path, mdlt, hub):
    first = prepare(arrange(tmp_path / "source", "{2}/{0}/{1}/x.jpg"), tmp_path / "first")
    assert mdlt("publish", tmp_path / "first", "ada/pets")[0] == 0
    for number, source in enumerate((tmp_path / "first", "ada/pets")):
        assert prepare(source, tmp_path / f"out{number}").classes == first.classes
        assert rows(tmp_path / f"out{number}") == rows(tmp_path / "first")
        assert_holds_samples(tmp_path / f"out{number}")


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


FILES = [{"split": split, "path": f"data/{split}/**"} for split in ("train", "Validation", "test")]
CONFIGS = f"configs: {json.dumps([{'config_name': 'default', 'data_files': FILES}])}"


@pytest.mark.parametrize("card", ["license: mit", CONFIGS], ids=["plain", "configs"])
def test_a_hub_repository_of_folders(tmp_path, hub, card):
    from huggingface_hub import HfApi

    put(arrange(tmp_path / "source", "data/{2}/{0}/{1}/x.jpg"), "README.md", f"---\n{card}\n---\n".encode())
    HfApi().create_repo("ada/pets", repo_type="dataset")
    HfApi().upload_folder(repo_id="ada/pets", folder_path=tmp_path / "source", repo_type="dataset")
    assert prepare("ada/pets", tmp_path / "out").name == "pets"
    assert_holds_samples(tmp_path / "out")


def dataset(samples, **extra):
    import datasets

    columns = {
        "picture": [{"bytes": jpeg(sample), "path": "same.jpg"} for sample in samples],
        "label": [["train", "cat"].index(label) for _, label, _ in samples],
        "site": [["art", "photo"].index(domain) for domain, _, _ in samples],
        "domain": [domain for domain, _, _ in samples],
        **extra,
    }
    made = datasets.Dataset.from_dict(columns).cast_column("picture", datasets.Image())
    return made.cast_column("label", datasets.ClassLabel(names=["train", "cat"]))


def dataset_splits():
    import datasets

    names = {"train": "train", "validation": "val", "test": "test"}
    return datasets.DatasetDict({name: dataset([s for s in SAMPLES if s[2] == names[name]]) for name in names})


def test_a_saved_dataset_with_class_labels_and_integer_domains(tmp_path):
    dataset_splits().save_to_disk(tmp_path / "saved")
    manifest = prepare(tmp_path / "saved", tmp_path / "out", columns={"domain": "site", "path": "picture"})
    assert manifest.classes == ["train", "cat"]
    assert_holds_samples(tmp_path / "out", lambda domain, *rest: ("0" if domain == "art" else "1", *rest))


def test_a_dataset_repository_of_parquet_files(tmp_path):
    for name, part in dataset_splits().items():
        part.to_parquet(tmp_path / f"repo/data/{name}-00000-of-00001.parquet")
    prepare(tmp_path / "repo", tmp_path / "out")
    assert_holds_samples(tmp_path / "out")


@pytest.mark.parametrize("form", ["data/{}-00000-of-00001.parquet", "{}.parquet", "default/{}/0000.parquet"])
def test_a_dataset_with_a_split_of_another_name(tmp_path, form):
    for name, split in (("train", "train"), ("extra", "val"), ("test", "test")):
        dataset([s for s in SAMPLES if s[2] == split]).to_parquet(tmp_path / "repo" / form.format(name))
    assert "--splits extra=USE" in refused(tmp_path / "repo", scratch=tmp_path)
    found = read(tmp_path / "repo", tmp_path, splits=["extra=val"])
    assert {found.locations[path].read(): row for path, row in found.rows.items()} == {jpeg(s): s for s in SAMPLES}


def test_a_dataset_whose_splits_are_domains(tmp_path):
    import datasets

    parts = {name: dataset([s for s in SAMPLES if s[0] == name]) for name in ("art", "photo")}
    datasets.DatasetDict(parts).select_columns(["picture", "label"]).save_to_disk(tmp_path / "saved")
    assert "--domain-column split" in refused(tmp_path / "saved", scratch=tmp_path)
    found = read(tmp_path / "saved", tmp_path, domain_column="split")
    assert {found.locations[path].read(): row for path, row in found.rows.items()} == {
        jpeg(s): (*s[:2], None) for s in SAMPLES
    }


def test_a_table_that_relabels_a_dataset_keeps_its_domains_and_splits(tmp_path):
    import datasets

    names = {sample: f"{number}.jpg" for number, sample in enumerate(SAMPLES)}
    parts = {split: [s for s in SAMPLES if s[2] == split] for split in ("train", "val", "test")}
    parts = {split: dataset(some, image_path=[names[s] for s in some]) for split, some in parts.items()}
    datasets.DatasetDict(parts).save_to_disk(tmp_path / "saved")
    (tmp_path / "new.csv").write_text("\n".join(["path,label", *(f"{names[s]},{s[1]}s" for s in SAMPLES)]))
    found = read(tmp_path / "saved", tmp_path, split_file=tmp_path / "new.csv")
    assert found.rows == {names[s]: (s[0], f"{s[1]}s", s[2]) for s in SAMPLES}


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_an_image_folder_with_metadata_files(tmp_path, kind):
    names = {"train": "007", "cat": "NA"}
    arrange(tmp_path / "repo", "{2}/{0}-{1[2]}.jpg")
    for split in ("train", "val", "test"):
        table = [
            {"file_name": f"{domain}-{label[2]}.jpg", "label": names[label], "domain": domain}
            for domain, label, at in SAMPLES
            if at == split
        ]
        lines = map(json.dumps, table) if kind == "jsonl" else map(",".join, [table[0], *map(dict.values, table)])
        (tmp_path / f"repo/{split}/metadata.{kind}").write_text("\n".join(lines))
    prepare(tmp_path / "repo", tmp_path / "out")
    assert_holds_samples(tmp_path / "out", lambda domain, label, split: (domain, names[label], split))


def test_a_parquet_file_of_images_with_a_split_file_joined_by_path(tmp_path):
    paths = ["/".join(sample) + ".jpg" for sample in SAMPLES]
    dataset(SAMPLES, image_path=paths).to_parquet(tmp_path / "all.parquet")
    lines = [f"{path},{sample[2]}" for path, sample in zip(paths, SAMPLES, strict=True)]
    (tmp_path / "split.csv").write_text("\n".join(["path,split", *lines]))
    prepare(tmp_path / "all.parquet", tmp_path / "out", split_file=tmp_path / "split.csv")
    assert_holds_samples(tmp_path / "out")
    assert set(rows(tmp_path / "out")) == set(paths)


def test_a_hub_id_goes_to_datasets_and_a_mistyped_path_does_not(tmp_path, mdlt, monkeypatch):
    import datasets

    asked = []
    monkeypatch.setattr(datasets, "load_dataset", lambda *args, **_: asked.append(args) or dataset_splits())
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    assert "does not exist" in refusal(mdlt, "data/pets", "--out", "out")
    assert mdlt("prepare", "someone/pets", "--subset", "small", "--out", "out")[0] == 0
    assert asked == [("someone/pets", "small")]
    assert_holds_samples(tmp_path / "out")


def test_hidden_labels_are_left_out_and_counted(tmp_path):
    parts = dataset_splits()
    parts["test"] = parts["test"].map(lambda _: {"label": -1}, input_columns="label")
    parts.save_to_disk(tmp_path / "saved")
    manifest = prepare(tmp_path / "saved", tmp_path / "out", test_per_pair=0)
    assert manifest.notes["unlabelled"] == 4
    assert {split for _, _, split in counts(tmp_path / "out")} == {"train", "val"}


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


def test_the_folders_in_a_webdatasets_keys(tmp_path):
    cells = [(domain, label, split) for domain in ("art", "photo") for label in "ab" for split in ("train", "test")]
    keys = {f"{split}/{domain}/{label}/0": "ab".index(label) for domain, label, split in cells}
    members = [each for key, n in keys.items() for each in ((f"{key}.jpg", b"x"), (f"{key}.cls", b"%d" % n))]
    tar_of(tmp_path / "all.tar", members)
    assert read(tmp_path / "all.tar").rows == {f"all.tar/{s}/{d}/{c}/0.jpg": (d, c, s) for d, c, s in cells}
