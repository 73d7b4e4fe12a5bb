"""A whole run on streamed shards."""

import os
import shutil
import signal
import threading
from itertools import count
from multiprocessing import active_children

import pytest
import yaml

from mdlt_timm.data.loading.loader import Decoder
from mdlt_timm.runs.folder import RunFolder
from tests import tiny
from tests.data.file_server import serve
from tests.training.interrupting import assert_same_run, command, refusal, saved
from tools.ranks import Ranks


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


def test_a_missing_test_shard_is_found_before_training(mdlt, tiny_shards, tmp_path):
    folder = shutil.copytree(tiny_shards, tmp_path / "shards")
    (shard,) = folder.glob("test-*.tar")
    shard.unlink()
    with serve(folder) as server:
        said = refusal(mdlt(*command(server.url, tmp_path / "run", runtime__cache_dir=tmp_path / "cache")))
    assert shard.name in said and "not found" in said
    assert not RunFolder(tmp_path / "run").metrics_file.exists()


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stop_does_not_wait_for_a_silent_server(mdlt, tiny_shards, tiny_run, tmp_path, workers):
    def stop():
        server.stalled.wait()
        os.kill(os.getpid(), signal.SIGTERM)

    out, before = tmp_path / "run", set(active_children())
    with serve(tiny_shards) as server:
        silences = server.faults[next(tiny_shards.glob("val-*.tar")).name] = ["silence"] * 5
        threading.Thread(target=stop, daemon=True).start()
        arguments = command(server.url, out, steps=41, runtime__workers=workers, runtime__cache_dir=tmp_path / "cache")
        status, _, stderr = mdlt(*arguments)
    assert status == 130 and "and saved" in stderr
    assert silences  # they were not sat out
    assert set(active_children()) <= before
    tiny.train("boda", data=tiny_shards, out=out, steps=41)
    assert_same_run(out, tiny_run)


def hang_at_the_fifth_batch():
    """In the second process alone, with the signal coming while it hangs."""
    decode, calls = Decoder.__call__, count(1)

    def hanging(decoder, request):
        if next(calls) == 5:
            signal.raise_signal(signal.SIGTERM)
            threading.Event().wait()
        return decode(decoder, request)

    if os.environ["RANK"] == "1":
        Decoder.__call__ = hanging


def test_a_process_that_gives_up_waiting_stops_with_the_others(tiny_shards, tmp_path):
    out = tmp_path / "run"
    with Ranks(command(tiny_shards, out, runtime__workers=0), tmp_path, 2, hang_at_the_fifth_batch) as ranks:
        assert ranks.wait() == [130, 130]
    assert saved(out)["stage"]["place"]["step"] == 3  # the first batch measured BatchNorm's statistics
