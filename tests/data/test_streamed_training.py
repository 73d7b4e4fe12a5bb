"""A whole run on streamed shards."""

import yaml

from tests import tiny
from tests.data.file_server import serve


def test_a_streamed_run_gives_the_local_model_and_saves_no_credentials(mdlt, tmp_path, monkeypatch):
    folder = tiny.make_shards(tmp_path, {"day": [150, 40, 9, 1], "dusk": [0, 2, 40, 160]}, shard_size=5, workers=1)
    tiny.train("boda", data=folder, out=tmp_path / "local", steps=41)

    with serve(folder) as server:
        server.allows = lambda query, headers: query == "sig=SECRET" and "Authorization" in headers
        for number, path in enumerate(sorted(folder.glob("*.tar"))[::4]):
            server.faults[path.name] = [(503, "drop", "alter")[number % 3]]
        url = server.url.replace("//", "//ada:SECRET@") + "?sig=SECRET"
        runtime = {"workers": 2, "cache_dir": tmp_path / "cache", "cache_gb": 1e-6, "track": True, "report": True}
        flags = tiny.flags("boda", steps=41, **{f"runtime__{key}": value for key, value in runtime.items()})
        monkeypatch.setattr("sys.argv", ["mdlt", "train", "--data", url])  # which trackers like to record
        status, out, err = mdlt("train", *flags, "--data", url, "--out", tmp_path / "streamed")
    assert status == 0, err
    assert not any(server.faults.values())
    kept = sum(path.stat().st_size for path in (tmp_path / "cache").rglob("*") if path.is_file())
    assert kept < sum(path.stat().st_size for path in folder.glob("*.tar")) / 2

    for name in ("model/model.safetensors", "metrics.jsonl", "predictions.csv"):
        assert (tmp_path / "streamed" / name).read_bytes() == (tmp_path / "local" / name).read_bytes()
    assert server.url in (tmp_path / "streamed/config.yaml").read_text()
    saved = [path for path in (tmp_path / "streamed").rglob("*") if path.is_file()]
    assert [path for path in saved if b"SECRET" in path.read_bytes()] == []
    assert "SECRET" not in out + err


def test_a_sweep_on_streamed_shards_saves_no_credentials(mdlt, tiny_shards, tmp_path):
    settings = {**tiny.SETTINGS, "runtime.cache_dir": str(tmp_path / "cache")}
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump({"methods": ["erm"], "seeds": 1, "set": settings}))
    with serve(tiny_shards) as server:
        server.allows = lambda query, headers: query == "sig=SECRET"
        url = server.url + "?sig=SECRET"
        status, out, err = mdlt("sweep", tmp_path / "sweep.yaml", "--data", url, "--out", tmp_path / "runs")
    assert status == 0, err
    assert [path for path in tmp_path.rglob("*") if path.is_file() and b"SECRET" in path.read_bytes()] == []
    assert "SECRET" not in out + err
