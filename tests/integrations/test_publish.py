"""`mdlt publish`, through the real client to a loopback Hub, and back through hf://."""

import json

import numpy as np
import pytest
from huggingface_hub import DatasetCard
from PIL import Image

from mdlt_timm.data.prepare import prepare
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.data.shards.streaming import transfer
from mdlt_timm.errors import UserError
from tests.data.counted_shards import counted_shards
from tests.hub_stand_in import TOKEN, Repo


@pytest.fixture(autouse=True)
def no_connection_to_an_earlier_hub():
    transfer.filesystem.cache_clear()


def test_published_shards_are_private_and_stream_back(hub, mdlt, tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    for pair in ("photo/cat", "photo/dog", "a|<b>/cat", "a|<b>/dog"):
        (tmp_path / "pets" / pair).mkdir(parents=True)
        for number in range(9):
            Image.fromarray(random.integers(256, size=(8, 8), dtype="u1")).save(tmp_path / f"pets/{pair}/{number}.png")
    (tmp_path / "pets/photo/cat/left out.png").write_text("no image")
    prepare(tmp_path / "pets", tmp_path / "shards", skip_unreadable=True, workers=1)
    (tmp_path / "shards/diary.txt").write_text("mine")

    status, out, _ = mdlt("publish", tmp_path / "shards", "ada/pets")
    repo = hub.repos["dataset", "ada/pets"]
    assert status == 0 and repo.private and "(private)" in out
    tars = {f"{split}-000000.tar" for split in ("train", "val", "test")}
    assert repo.files.keys() == {"README.md", "manifest.json", "index.parquet", "_info.json", *tars}
    for secret in (str(tmp_path), TOKEN, "left out"):
        assert not any(secret.encode() in content for content in repo.files.values())
    card = DatasetCard(repo.files["README.md"].decode())
    assert [entry["split"] for entry in card.data.configs[0]["data_files"]] == ["train", "val", "test"]
    assert "| a\\|\\<b\\> | " in card.text and "36 images in 2 domains" in card.text

    local, rows = Shards(tmp_path / "shards"), np.arange(36)
    remote = Shards("hf://datasets/ada/pets", tmp_path / "cache")
    assert remote.manifest.fingerprint == local.manifest.fingerprint
    assert dict(remote.read(rows)) == dict(local.read(rows))

    monkeypatch.delenv("HF_TOKEN")
    assert Shards(f"hf://{TOKEN}@datasets/ada/pets", tmp_path / "cache").store.location == "hf://datasets/ada/pets"
    with pytest.raises(UserError, match=r"not found.*credentials"):
        Shards("hf://hf_wrong@datasets/ada/pets", tmp_path / "cache")


def test_publishing_again_replaces_the_shards_and_keeps_other_files(hub, mdlt, tmp_path):
    assert mdlt("publish", counted_shards(tmp_path / "large", [[150]]), "ada/d", "--public")[0] == 0
    repo = hub.repos["dataset", "ada/d"]
    repo.files["LICENSE"] = b"mine"
    small = counted_shards(tmp_path / "small", [[5]])

    status, _, err = mdlt("publish", small, "ada/d")
    assert status == 1 and "--public" in err and "train-1.tar" in repo.files
    assert mdlt("publish", small, "ada/d", "--public")[0] == 0
    assert repo.files.keys() == {"README.md", "manifest.json", "index.parquet", "train-0.tar", "LICENSE"}
    assert [shard["samples"] for shard in json.loads(repo.files["manifest.json"])["shards"]] == [5]


def test_another_dataset_is_not_written_over(hub, mdlt, tmp_path):
    hub.repos["dataset", "ada/d"] = Repo(private=True, files={"README.md": b"mine", "train-0.tar": b"mine"})
    status, _, err = mdlt("publish", counted_shards(tmp_path / "shards", [[5]]), "ada/d")
    assert status == 1 and "not shards" in err
    assert set(hub.repos["dataset", "ada/d"].files.values()) == {b"mine"}


def test_an_altered_shard_does_not_go_up(hub, mdlt, tmp_path):
    shard = counted_shards(tmp_path / "shards", [[5]]) / "train-0.tar"
    shard.write_bytes(shard.read_bytes()[::-1])
    status, _, err = mdlt("publish", shard.parent, "ada/d")
    assert status == 1 and "train-0.tar is damaged" in err
    assert not hub.blobs


def test_many_shards_take_several_commits_and_a_broken_upload_is_finished(hub, mdlt, tmp_path):
    folder = counted_shards(tmp_path / "shards", [[110]], per_shard=1)
    hub.faults["commit"] = [None, ({"error": "no"}, 400)]
    assert mdlt("publish", folder, "ada/d")[0] == 1
    repo = hub.repos["dataset", "ada/d"]
    assert "train-0.tar" in repo.files and "manifest.json" not in repo.files
    assert len(hub.blobs) == 111  # all content was there before the first commit

    assert mdlt("publish", folder, "ada/d")[0] == 0
    assert repo.files.keys() == {"README.md", *(path.name for path in folder.iterdir())}
    assert all(repo.files[path.name] == path.read_bytes() for path in folder.glob("*.tar"))

    assert mdlt("publish", counted_shards(tmp_path / "small", [[5]]), "ada/d")[0] == 0
    assert repo.files.keys() == {"README.md", "manifest.json", "index.parquet", "train-0.tar"}
    assert max(map(len, repo.commits)) < 100


def test_more_shards_than_the_hub_takes_are_refused_at_once(hub, mdlt, tmp_path, monkeypatch):
    monkeypatch.setattr("mdlt_timm.integrations.hub.dataset.MOST_SHARDS", 3)
    status, _, err = mdlt("publish", counted_shards(tmp_path / "shards", [[4]], per_shard=1), "ada/d")
    assert status == 1 and "--shard-size" in err
    assert not hub.repos


def test_a_shard_that_the_hub_lacks_is_found_without_a_download(hub, mdlt, tmp_path):
    mdlt("publish", counted_shards(tmp_path / "shards", [[5]], held=1), "ada/d")
    Shards("hf://datasets/ada/d", tmp_path / "cache").store.check_reachable([])
    del hub.repos["dataset", "ada/d"].files["test-2.tar"]
    transfer.filesystem.cache_clear()
    with pytest.raises(UserError, match=r"test-2\.tar.*not found"):
        Shards("hf://datasets/ada/d", tmp_path / "cache").store.check_reachable([])
