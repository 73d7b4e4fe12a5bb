import pytest
from huggingface_hub import hf_hub_download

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
