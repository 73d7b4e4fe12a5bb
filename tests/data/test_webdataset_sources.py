"""Webdataset shards as a source: other people's, and our own."""

import io
import json
import tarfile

from mdlt_timm.data.prepare import prepare
from tests.data.pictures import refusal, rows
from tests.data.reading import read, refused
from tests.data.samples import SAMPLES, arrange, assert_holds_samples, jpeg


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


def test_the_folders_in_a_webdatasets_keys(tmp_path):
    cells = [(domain, label, split) for domain in ("art", "photo") for label in "ab" for split in ("train", "test")]
    keys = {f"{split}/{domain}/{label}/0": "ab".index(label) for domain, label, split in cells}
    members = [each for key, n in keys.items() for each in ((f"{key}.jpg", b"x"), (f"{key}.cls", b"%d" % n))]
    tar_of(tmp_path / "all.tar", members)
    assert read(tmp_path / "all.tar").rows == {f"all.tar/{s}/{d}/{c}/0.jpg": (d, c, s) for d, c, s in cells}
