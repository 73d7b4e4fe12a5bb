import hashlib
from types import SimpleNamespace

import pytest
from huggingface_hub import hf_hub_download

from mdlt_timm.data.shards.streaming import retry
from mdlt_timm.errors import UserError
from mdlt_timm.integrations.hub.repo import HubRepo
from tests.hub_stand_in import READ_TOKEN, Repo


@pytest.mark.parametrize("kind", ["model", "dataset"])
def test_files_go_to_a_private_repository_and_come_back(hub, tmp_path, kind):
    (tmp_path / "weights").write_bytes(bytes(range(256)))
    repo = HubRepo("ada/new", kind, public=False)
    repo.upload({"README.md": b"# Card", "old.json": b"{}", "a/model.safetensors": tmp_path / "weights"}, "First")
    repo.upload({"README.md": b"# Newer"}, "Second", delete=["old.json"])

    assert hub.repos[kind, "ada/new"].private
    assert repo.files() == ["README.md", "a/model.safetensors"]
    for name, content in {"README.md": b"# Newer", "a/model.safetensors": bytes(range(256))}.items():
        with open(hf_hub_download("ada/new", name, repo_type=kind), "rb") as file:
            assert file.read() == content


def test_a_public_repository_needs_the_flag(hub):
    HubRepo("ada/open", "model", public=True).upload({"a.json": b"1"}, "Add")
    assert not hub.repos["model", "ada/open"].private
    with pytest.raises(UserError, match=r"is public\. Add --public"):
        HubRepo("ada/open", "model", public=False)


def test_a_repository_made_public_meanwhile_gets_nothing(hub):
    repo = HubRepo("ada/m", "model", public=False)
    hub.repos["model", "ada/m"].private = False
    with pytest.raises(UserError, match="is public"):
        repo.upload({"a.json": b"1"}, "Add")
    assert not hub.repos["model", "ada/m"].files


def test_a_private_repository_is_never_opened_up(hub, capsys):
    hub.repos["model", "ada/m"] = Repo(private=True)
    assert HubRepo("ada/m", "model", public=True).private
    assert "stays private" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("token", "name", "message"),
    [
        ("", "ada/m", "no Hugging Face token"),
        ("hf_expired", "ada/m", "does not accept your token"),
        (READ_TOKEN, "ada/m", "may not write to ada/m"),
        (READ_TOKEN, "ada/exists", "may not write to ada/exists"),
        (None, "grace/m", "may not write to grace/m"),
        (None, "m", "USER/REPO"),
        (None, "ada/two words", "not a valid Hub name"),
    ],
)
def test_mistakes_are_found_on_opening(hub, monkeypatch, token, name, message):
    hub.repos["model", "ada/exists"] = Repo(private=True)
    if token is not None:
        monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(UserError, match=message):
        HubRepo(name, "model", public=False)


def test_an_unreachable_hub_is_one_message(hub):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(UserError, match="cannot reach the Hub"):
        HubRepo("ada/m", "model", public=False)


FILES = {"README.md": b"# Card", "model.safetensors": b"weights"}


@pytest.fixture
def pauses(monkeypatch):
    """Those that retries would have made. The client's own are skipped too."""
    made = []
    monkeypatch.setattr(retry, "time", SimpleNamespace(sleep=made.append))
    monkeypatch.setattr("huggingface_hub.utils._http.time", SimpleNamespace(sleep=lambda _: None))
    return made


@pytest.mark.parametrize("fault", [({"error": "slow down"}, 429), (b"<html>", 503)])
def test_every_request_is_tried_again(hub, pauses, fault):
    steps = ("whoami", "create", "auth-check", "tree", "validate-yaml", "preupload", "objects/batch", "commit")
    hub.faults = {step: [fault] * 2 for step in steps} | {"/lfs/": [None, fault]}
    HubRepo("ada/m", "model", public=False).upload(FILES, "Add")
    assert hub.repos["model", "ada/m"].files == FILES
    assert not any(hub.faults.values())


def test_the_hubs_rate_limit_is_sat_out_unless_it_is_long(hub, pauses):
    repo = HubRepo("ada/m", "model", public=False)
    hub.faults["commit"] = [({}, 429, {"RateLimit": '"api";r=0;t=55'}), ({}, 429, {"Retry-After": 3600})]
    with pytest.raises(UserError, match="again in 60 minutes"):
        repo.upload(FILES, "Add")
    assert pauses == [55]


def test_a_commit_whose_answer_was_lost_does_not_delete_twice(hub):
    hub.repos["model", "ada/m"] = Repo(private=True, files={"old.json": b"{}"})
    hub.faults["commit"] = ["lost"]
    HubRepo("ada/m", "model", public=False).upload(FILES, "Add", delete=["old.json"])
    assert hub.repos["model", "ada/m"].files == FILES


FULL = "Private repository storage limit reached"
TOO_LARGE = {"objects": [{"oid": "0", "size": 1, "error": {"code": 422, "message": "too large"}}]}


@pytest.mark.parametrize(
    ("step", "answer", "message"),
    [
        ("validate-yaml", ({"errors": [{"message": "unknown\nlicence"}]}, 400), r"card \(400 unknown licence\)"),
        ("objects/batch", ({"error": FULL}, 403), f"{FULL}.*Free or buy storage"),
        ("create", ({"error": FULL}, 403), f"{FULL}.*Free or buy storage"),
        ("commit", ({"error": "the account is locked"}, 403), "the account is locked"),
        ("objects/batch", (TOO_LARGE, 200), "too large"),
        ("/lfs/" + hashlib.sha256(b"weights").hexdigest(), ({"error": "expired"}, 403), "403 expired"),
        ("commit", (b"<html>", 503, {"Content-Type": "text/html"}), r"\(503\).*again later"),
    ],
)
def test_a_refusal_is_one_line_with_the_hubs_reason(hub, step, answer, message):
    hub.faults[step] = [answer] * 99
    with pytest.raises(UserError, match=message) as raised:
        HubRepo("ada/m", "model", public=False).upload(FILES, "Add")
    assert "token" not in str(raised.value) and "\n" not in str(raised.value)
    assert (len(hub.faults[step]) == 98) == (answer[1] != 503)
