"""Hugging Face datasets and repositories as a source."""

import json

import pytest

from mdlt_timm.data.prepare import prepare
from tests.data.pictures import counts, put, refusal, rows
from tests.data.reading import read, refused
from tests.data.samples import SAMPLES, arrange, assert_holds_samples, jpeg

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
