"""Shards behind a URL: the same bytes as on disk, whatever the network does, and no credentials shown."""

import base64
import json
import logging
import shutil
import sys
import threading
import time
import traceback
from email.utils import formatdate
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.data.shards.streaming import remote, retry, transfer
from mdlt_timm.data.shards.streaming.address import parse, shown
from mdlt_timm.errors import UserError
from tests.data.counted_shards import content, counted_shards
from tests.data.file_server import serve

SIGNATURE = "sig=SECRET%2Bx%2Fy%3D&se=2030-01-01T00%3A00"


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch, tmp_path):
    monkeypatch.setattr(transfer, "BRIEF", [0] * len(transfer.BRIEF))
    monkeypatch.setattr(transfer, "PATIENT", [0] * len(transfer.PATIENT))
    monkeypatch.setenv("MDLT_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def folder(tmp_path):
    return counted_shards(tmp_path / "my shards", [[30, 10], [1, 20]], per_shard=10, held=2)


@pytest.fixture
def server(folder):
    with serve(folder) as server:
        yield server


def assert_reads_everything(shards):
    rows = np.random.default_rng(0).permutation(len(shards.label))
    assert dict(shards.read(rows)) == {position: content(row) for position, row in enumerate(rows)}


def test_each_file_is_fetched_once_and_only_when_needed(server, folder):
    shards = Shards(server.url + "/")
    assert set(server.gets) == {"manifest.json", "index.parquet"}
    assert_reads_everything(shards)
    assert_reads_everything(Shards(server.url))
    assert server.gets == {path.name: 1 for path in folder.iterdir()} | {"manifest.json": 2}


@pytest.mark.parametrize("written", ["my shards", "my%20shards"])
def test_a_space_in_the_url(folder, written):
    with serve(folder.parent) as server:
        assert_reads_everything(Shards(f"{server.url}/{written}"))


def test_the_cache_is_the_users_unless_one_is_set(server, tmp_path, monkeypatch):
    monkeypatch.delenv("MDLT_CACHE")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    name = Shards(server.url).manifest.index.sha256
    assert list((tmp_path / "home").rglob(f"mdlt-timm/shards/{name}"))
    Shards(server.url, tmp_path / "chosen")
    assert (tmp_path / "chosen" / "shards" / name).is_file()


def test_transient_faults_are_retried(server, folder):
    for path in folder.iterdir():
        server.faults[path.name] = [503, "drop", "hang up", 429, 500]
    server.faults["train-0.tar"].append("alter")
    assert_reads_everything(Shards(server.url))
    assert not any(server.faults.values())


@pytest.mark.parametrize(
    ("fault", "tries", "message"),
    [(404, 1, "not found"), (403, 1, "access was refused"), ("alter", 3, "altered"), (503, 14, "HTTP 503")],
)
def test_lasting_faults_name_the_shard(server, fault, tries, message):
    shards = Shards(server.url)
    server.faults["train-0.tar"] = [fault] * 99
    with pytest.raises(UserError, match=f"train-0.tar from {server.url}: .*{message}"):
        list(shards.read(np.array([0])))
    assert server.gets["train-0.tar"] == tries
    assert not shards.store.cache.holds(shards.manifest.shards[0])


def test_a_shard_cut_on_the_server_is_refused_even_for_an_image_before_the_cut(server, folder):
    (folder / "train-0.tar").write_bytes((folder / "train-0.tar").read_bytes()[:-400])
    with pytest.raises(UserError, match=r"train-0\.tar.*cut short"):
        list(Shards(server.url).read(np.array([0])))


def test_a_damaged_cached_copy_is_not_kept(server):
    shards = Shards(server.url)
    assert_reads_everything(shards)
    cached = shards.store.cache.path(shards.manifest.shards[0])
    cached.write_bytes(cached.read_bytes()[:-1])
    assert_reads_everything(shards)
    cached.write_bytes(cached.read_bytes()[::-1])
    with pytest.raises(UserError, match="damaged on disk and has been dropped"):
        assert_reads_everything(shards)
    assert_reads_everything(shards)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("name", ["../outside.tar", "a/../../outside.tar", "..\\outside.tar", "/outside.tar", ""])
def test_names_that_leave_the_folder_are_refused(server, folder, name, streamed):
    shutil.copy(folder / "train-0.tar", folder.parent / "outside.tar")
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["shards"][0]["name"] = name
    (folder / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(UserError, match="outside that folder"):
        Shards(server.url if streamed else folder)


def test_a_hash_cannot_name_a_file_outside_the_cache(server, folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["index"]["sha256"] = "../../outside"
    (folder / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(UserError, match="no valid hash"):
        Shards(server.url)


def test_credentials_reach_the_server_and_nothing_else(server, tmp_path, caplog, capsys):
    login = "Basic " + base64.b64encode(b"ada:SECRET@/").decode()
    server.allows = lambda query, headers: query == SIGNATURE and headers["Authorization"] == login
    caplog.set_level(logging.DEBUG)
    shards = Shards(server.url.replace("//", "//ada:SECRET%40%2F@") + "/?" + SIGNATURE)
    assert shards.store.location == server.url

    seen = [repr(shards.store.address).encode()]
    for fault in (403, 404, 503, "drop", "hang up", "alter"):
        server.faults["train-0.tar"] = [fault] * 99
        with pytest.raises(UserError) as raised:
            assert_reads_everything(shards)
        assert raised.value.__context__ is None
        seen.append("".join(traceback.format_exception(raised.value)).encode())
    server.faults.clear()
    assert_reads_everything(shards)
    seen += [caplog.text.encode(), "".join(capsys.readouterr()).encode()]
    seen += [bytes(path) + path.read_bytes() for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    assert server.url in caplog.text
    assert not any(b"SECRET" in text for text in seen)


@pytest.mark.parametrize(
    ("url", "location", "password"),
    [
        ("s3://KEY:se/cr+et@bucket/shards/", "s3://bucket/shards", "se/cr+et"),
        ("https://ada:p#ss?@host.test:8443/a?token=x#y", "https://host.test:8443/a", "p#ss?"),
        ("HTTPS://ada@mail.test:p@ss@host.test/a", "https://host.test/a", "p@ss"),
        ("https://host.test:8443/a@b?who=ada@mail.test", "https://host.test:8443/a@b", ""),
        ("http://[::1]:80/a@b", "http://[::1]:80/a@b", ""),
        ("hf://datasets/ada/birds@v2", "hf://datasets/ada/birds@v2", ""),
        ("gs://bucket/shards", "gs://bucket/shards", ""),
    ],
)
def test_urls_are_split_into_the_shown_and_the_secret(url, location, password):
    assert (parse(url).location, shown(url), parse(url).password) == (location, location, password)


@pytest.mark.parametrize("url", ["ftp://ada:SECRET@host.test/a", "https://", "s3://bucket/a?SECRET", "gs://SECRET@b/a"])
def test_unusable_urls_are_refused_without_being_quoted(url):
    with pytest.raises(UserError) as raised:
        parse(url)
    assert "SECRET" not in str(raised.value)


def test_a_missing_back_end_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    with pytest.raises(UserError, match=r"pip install 'mdlt-timm\[gcs\]'"):
        transfer.filesystem(parse("gs://bucket/shards"), 0)


def test_a_server_that_is_down_is_one_message(folder):
    with serve(folder) as server:
        pass
    with pytest.raises(UserError, match=r"cannot fetch manifest\.json .* Check the URL and the network"):
        Shards(server.url)


def test_s3_through_503s_and_dropped_connections(folder, tmp_path, monkeypatch):
    import boto3
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    moto, faults = create_backend_app("s3"), []

    def flaky(environ, start_response):
        fault = faults.pop() if faults and environ["REQUEST_METHOD"] == "GET" else None
        if fault == 503:
            start_response("503 Slow Down", [])
            return [b"<Error><Code>SlowDown</Code><Message>Reduce your request rate.</Message></Error>"]
        body = b"".join(moto(environ, start_response))
        return [body[: len(body) // 2] if fault == "drop" else body]

    server = make_server("127.0.0.1", 0, flaky, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.port}"
    for name, value in {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(tmp_path / "none"),
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "none"),
    }.items():
        monkeypatch.setenv(name, value)
    try:
        client = boto3.client("s3", endpoint_url=endpoint)
        client.create_bucket(Bucket="birds")
        for path in folder.iterdir():
            client.put_object(Bucket="birds", Key=f"v1/{path.name}", Body=path.read_bytes())

        shards = Shards("s3://birds/v1")
        faults += ["drop", None, 503, None, "drop", 503]
        assert_reads_everything(shards)
        assert not faults
        shards = Shards("s3://KEY:SECRET/+@birds/v1", tmp_path / "another cache")
        assert shards.store.location == "s3://birds/v1"
        shards.store.check_reachable([])
        client.delete_object(Bucket="birds", Key="v1/train-0.tar")
        with pytest.raises(UserError, match=r"train-0\.tar from s3://birds/v1: not found"):
            shards.store.check_reachable([])
        client.put_object(Bucket="birds", Key="v1/train-0.tar", Body=(folder / "train-0.tar").read_bytes())
        assert_reads_everything(shards)
        with pytest.raises(UserError, match=r"manifest\.json from s3://birds/v2: not found"):
            Shards("s3://KEY:SECRET/+@birds/v2")
    finally:
        server.shutdown()


def test_a_login_may_come_from_netrc(server, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login ada password SECRET")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    server.allows = lambda _, headers: headers["Authorization"] == "Basic " + base64.b64encode(b"ada:SECRET").decode()
    transfer.filesystem.cache_clear()  # an earlier test's server may have had this port
    assert_reads_everything(Shards(server.url))


@pytest.mark.parametrize("signed", ["n=attachment%3B+name%3D%27x%27&sig=a%2Fb", "s=%7e%2f%41~&t=a,b;c='d'(*)&u=[1]|%"])
def test_a_redirect_to_a_signed_url_is_followed_byte_for_byte_and_without_the_login(server, folder, signed):
    with serve(folder) as store:
        store.allows = lambda query, headers: query == signed and "Authorization" not in headers
        for path in folder.iterdir():
            server.faults[path.name] = [(302, {"Location": f"{store.url}/{path.name}?{signed}"})]
        assert_reads_everything(Shards(server.url.replace("//", "//ada:SECRET@")))
    assert store.gets == server.gets


@pytest.fixture
def pauses(monkeypatch):
    """Those that retries would have made, on a clock that stands still."""
    made, now = [], int(time.time())
    monkeypatch.setattr(retry, "time", SimpleNamespace(sleep=made.append, time=lambda: now))
    return made


def test_a_server_is_left_alone_for_as_long_as_it_asks(server, pauses, capsys):
    date = formatdate(retry.time.time() + 90, usegmt=True)
    asked = [{"Retry-After": x} for x in ("7", date, "Mon, 01 Jan 2001 00:00:00 GMT", "soon", "-1")]
    asked += [{"RateLimit": '"api";r=0;t=55'}, {"RateLimit": '"api";r=10;t=55'}]
    server.faults["index.parquet"] = [(429, headers) for headers in asked] + [(503, {"Retry-After": "3"})]
    Shards(server.url)
    assert pauses == [7, 90, 0, 0, 0, 55, 0, 3]
    assert "a pause of 90 s" in capsys.readouterr().err


def test_a_pause_of_hours_is_not_waited_for(server, pauses):
    server.faults["manifest.json"] = [(429, {"Retry-After": "7200"})]
    with pytest.raises(UserError, match="again in 120 minutes"):
        Shards(server.url)
    assert pauses == []


class HttpError(Exception):
    def __init__(self, code):
        self.code = code


@pytest.mark.parametrize(
    ("error", "tries", "message"),
    [  # as gcsfs 2026.12 raises them
        (HttpError(401), 1, "access was refused"),
        (OSError("Forbidden: b/birds/o\nThe caller does not have permission"), 1, "access was refused"),
        (ValueError("Bad Request: b/birds/o\nThe bucket's name is invalid"), 1, "not valid"),
        (HttpError(503), 7, "HTTP 503"),
    ],
)
def test_gcs_is_tried_again_only_where_that_may_help(monkeypatch, error, tries, message):
    cat_file = Mock(side_effect=error)
    monkeypatch.setattr(transfer, "filesystem", lambda *_: SimpleNamespace(cat_file=cat_file))
    with pytest.raises(UserError, match=message):
        Shards("gs://birds/v1")
    assert cat_file.call_count == tries


def of_split(shards, split):
    return [shard for shard in shards.manifest.shards if shard.split == split]


@pytest.mark.parametrize(("split", "head"), [("test", False), ("test", True), ("val", True), ("train", True)])
def test_a_missing_or_cut_shard_is_found_without_being_fetched(server, folder, split, head):
    server.answers_head, shards = head, Shards(server.url)
    read_last, shard = of_split(shards, "test"), of_split(shards, split)[-1]
    shards.store.check_reachable(read_last)
    assert set(server.gets) == {"manifest.json", "index.parquet", *([] if head else [each.name for each in read_last])}
    (folder / shard.name).write_bytes(b"cut")
    with pytest.raises(UserError, match=f"{shard.name} .*cut short"):
        shards.store.check_reachable(read_last)
    (folder / shard.name).unlink()
    with pytest.raises(UserError, match=f"{shard.name} .*not found"):
        shards.store.check_reachable(read_last)


def test_a_shard_that_is_cached_need_not_be_on_the_server(server, folder):
    shards = Shards(server.url)
    assert_reads_everything(shards)
    (folder / of_split(shards, "test")[0].name).unlink()
    before = server.gets
    shards.store.check_reachable(shards.manifest.shards)
    assert server.gets == before


@pytest.mark.parametrize("fault", [503, "silence"])
def test_a_server_that_cannot_say_now_does_not_stop_a_run_from_starting(server, monkeypatch, fault):
    monkeypatch.setattr(remote, "PROBE_SECONDS", 0.2)
    shards = Shards(server.url)
    (shard,) = of_split(shards, "test")
    server.faults[shard.name] = [fault] * 7
    shards.store.check_reachable([shard])
    server.faults.clear()
    assert_reads_everything(shards)
