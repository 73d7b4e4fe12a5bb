"""A loopback Hugging Face Hub that the real `huggingface_hub` client can use, for models and datasets.

The `hub` fixture points this process and its children at the stand-in, logged in as
`USER`. Large files go up through LFS; the live Hub's Xet protocol is not covered.
"""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

USER = "ada"
TOKEN = "hf_standInWriteToken"
READ_TOKEN = "hf_standInReadToken"
LFS_SUFFIXES = (".tar", ".parquet", ".safetensors", ".png")
API = r"/api/(?P<kind>model|dataset)s/(?P<name>[^/]+/[^/]+)"
WEB = r"/(?:(?P<kind>dataset)s/)?(?P<name>[^/]+/[^/]+)"


@dataclass
class Repo:
    private: bool
    files: dict[str, bytes] = field(default_factory=dict)
    messages: list[str] = field(default_factory=list)
    commits: list[list[str]] = field(default_factory=list)  # the paths that each changed

    @property
    def sha(self):
        return hashlib.sha1(repr((self.messages, sorted(self.files.items()))).encode()).hexdigest()

    def entry(self, path):
        if path not in self.files:
            return {"type": "directory", "path": path, "oid": "0" * 40, "size": 0}
        content = self.files[path]
        return {"type": "file", "path": path, "oid": hashlib.sha1(content).hexdigest(), "size": len(content)}

    def paths(self):
        """Files and folders."""
        return sorted({"/".join(p.split("/")[: n + 1]) for p in self.files for n in range(p.count("/") + 1)})


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos: dict[tuple[str, str], Repo] = {}  # by ("model" or "dataset", "user/repo")
        self.blobs: dict[str, bytes] = {}
        # By a part of the path, what the next requests get: the arguments of `reply`, None for the usual answer, or
        # "lost" for the usual work and a 504.
        self.faults: dict[str, list] = {}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, body=b"", status=200, headers=()):
        body, status = (b"<html>", 504) if self.fault == "lost" else (body, status)
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def refuse(self, status, code="", headers=()):
        self.reply({"error": code or "refused"}, status, {"X-Error-Code": code, **dict(headers)})

    def route(self):
        url = urlsplit(self.path)
        self.query = parse_qs(url.query)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        self.fault = next((left.pop(0) for part, left in self.server.faults.items() if part in url.path and left), None)
        if isinstance(self.fault, tuple):
            return self.reply(*self.fault)
        for pattern, action, writes in ROUTES:
            if match := re.fullmatch(pattern, unquote(url.path)):
                found = match.groupdict()
                if "name" in found:
                    name = found["name"]
                    self.repo = self.server.repos.get((found.pop("kind") or "model", name))
                    if self.repo is None or (self.repo.private and self.token not in (TOKEN, READ_TOKEN)):
                        return self.refuse(404, "RepoNotFound")
                    if writes and not self.may_write(name):
                        return self.refuse(403)
                return action(self, **found)
        return self.refuse(404)

    do_GET = do_HEAD = do_POST = do_PUT = route

    def may_write(self, name):
        return self.token == TOKEN and name.startswith(f"{USER}/")

    def whoami(self):
        if self.token not in (TOKEN, READ_TOKEN):
            return self.refuse(401)
        return self.reply({"type": "user", "name": USER, "orgs": []})

    def create(self):
        asked = json.loads(self.body)
        kind, name = asked.get("type", "model"), f"{asked['organization'] or USER}/{asked['name']}"
        if not self.may_write(name):
            return self.refuse(403)
        exists = (kind, name) in self.server.repos
        self.server.repos.setdefault((kind, name), Repo(private=asked.get("visibility") == "private"))
        url = f"{self.server.url}/{'datasets/' * (kind == 'dataset')}{name}"
        return self.reply({"url": url}, 409 if exists else 200)

    def accept(self, name=None):
        self.reply({})

    def info(self, name):
        siblings = [{"rfilename": path} for path in self.repo.files]
        self.reply({"id": name, "private": self.repo.private, "sha": self.repo.sha, "siblings": siblings})

    def tree(self, name, folder):
        prefix = f"{folder}/" if folder else ""
        if folder and folder not in self.repo.paths():
            return self.refuse(404, "EntryNotFound")
        deep = self.query.get("recursive", [""])[0].lower() == "true"
        inside = [path for path in self.repo.paths() if path.startswith(prefix)]
        return self.reply([self.repo.entry(path) for path in inside if deep or "/" not in path.removeprefix(prefix)])

    def paths_info(self, name):
        form = "json" not in self.headers.get("Content-Type", "")
        asked = (parse_qs(self.body.decode()) if form else json.loads(self.body))["paths"]
        self.reply([self.repo.entry(path) for path in self.repo.paths() if path in asked])

    def preupload(self, name):
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        modes = {path: "lfs" if path.endswith(LFS_SUFFIXES) else "regular" for path in paths}
        self.reply({"files": [{"path": p, "uploadMode": mode, "shouldIgnore": False} for p, mode in modes.items()]})

    def lfs_batch(self, name):
        objects = json.loads(self.body)["objects"]
        for blob in objects:
            if blob["oid"] not in self.server.blobs:
                blob["actions"] = {"upload": {"href": f"{self.server.url}/lfs/{blob['oid']}"}}
        self.reply({"transfer": "basic", "objects": objects})

    def lfs_put(self, oid):
        if hashlib.sha256(self.body).hexdigest() != oid:
            return self.refuse(400)
        self.server.blobs[oid] = self.body
        return self.reply()

    def commit(self, name):
        lines = [json.loads(line) for line in self.body.splitlines()]
        if any(line["key"] == "deletedFile" and line["value"]["path"] not in self.repo.files for line in lines):
            return self.refuse(404, "EntryNotFound")
        self.repo.commits.append([line["value"]["path"] for line in lines[1:]])
        for line in lines:
            value = line["value"]
            match line["key"]:
                case "header":
                    self.repo.messages.append(value["summary"])
                case "file":
                    self.repo.files[value["path"]] = base64.b64decode(value["content"])
                case "lfsFile":
                    self.repo.files[value["path"]] = self.server.blobs[value["oid"]]
                case "deletedFile":
                    del self.repo.files[value["path"]]
        return self.reply({"commitUrl": f"{self.server.url}/{name}/commit/{self.repo.sha}", "commitOid": self.repo.sha})

    def resolve(self, name, path):
        headers = {"X-Repo-Commit": self.repo.sha}
        if path not in self.repo.files:
            return self.refuse(404, "EntryNotFound", headers)
        content = self.repo.files[path]
        headers["ETag"] = f'"{hashlib.sha256(content).hexdigest()}"'
        if part := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            start, stop = int(part[1]), min(int(part[2] or len(content)) + 1, len(content))
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(content)}"
            return self.reply(content[start:stop], 206, headers)
        return self.reply(content, 200, headers)


ROUTES = [  # path, action, whether it needs the right to write to the repository
    (r"/api/whoami-v2", Handler.whoami, False),
    (r"/api/repos/create", Handler.create, False),
    (r"/api/validate-yaml", Handler.accept, False),
    (r"/lfs/(?P<oid>\w+)", Handler.lfs_put, False),
    (API + r"(?:/revision/[^/]+)?", Handler.info, False),
    (API + r"/auth-check", Handler.accept, False),
    (API + r"/auth-check/write", Handler.accept, True),
    (API + r"/tree/[^/]+/?(?P<folder>.*)", Handler.tree, False),
    (API + r"/paths-info/[^/]+", Handler.paths_info, False),
    (API + r"/preupload/[^/]+", Handler.preupload, True),
    (API + r"/commit/[^/]+", Handler.commit, True),
    (WEB + r"\.git/info/lfs/objects/batch", Handler.lfs_batch, True),
    (WEB + r"/resolve/[^/]+/(?P<path>.+)", Handler.resolve, False),
]


@pytest.fixture
def hub(monkeypatch, tmp_path):
    from huggingface_hub import HfFileSystem, constants

    from mdlt_timm.data.shards.streaming import transfer

    server, home = Hub(), tmp_path / "hf-home"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    environment = {"HF_ENDPOINT": server.url, "HF_HOME": home, "HF_TOKEN": TOKEN, "HF_HUB_OFFLINE": 0}
    for name, value in (environment | {"HF_HUB_CACHE": home / "hub", "HF_HUB_DISABLE_XET": 1}).items():
        monkeypatch.setenv(name, str(value))
    # The client read the environment when it was first imported, which may have been in an earlier test.
    for name, value in {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(home / "hub"),
        "HF_TOKEN_PATH": str(home / "token"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_XET": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }.items():
        monkeypatch.setattr(constants, name, value)
    for name in ("BRIEF", "PATIENT"):
        monkeypatch.setattr(transfer, name, [0] * len(getattr(transfer, name)))
    monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", server.url)
    HfFileSystem.clear_instance_cache()
    yield server
    server.shutdown()
    server.server_close()
