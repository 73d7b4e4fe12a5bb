"""A loopback W&B server that the real client can log runs and save Reports to, and a reader of offline records."""

import gzip
import json
import re
import struct
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

KEY = "a" * 40
ENTITY = "ada"


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.projects, self.views = [], set(), {}
        self.runs = defaultdict(lambda: {"history": [], "summary": {}, "config": {}, "state": "running"})
        self.files = {}
        self.refusing = False
        self.deleted = set()  # ids that are never taken again


def connection(nodes):
    edges = [{"node": node, "cursor": "c"} for node in nodes]
    return {"edges": edges, "totalCount": len(edges), "pageInfo": {"endCursor": None, "hasNextPage": False}}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def route(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
        self.server.requests.append((self.path, body))
        answer, status = {}, 200
        if self.server.refusing:
            answer, status = {"errors": [{"message": "user is not logged in"}]}, 401
        elif b"UpsertBucket" in body and any(name.encode() in body for name in self.server.deleted):
            answer, status = {"errors": [{"message": "the run was previously created and deleted"}]}, 410
        elif self.path == "/graphql":
            asked = json.loads(body)
            operation = re.search(r"(?:query|mutation)\s+(\w+)", asked["query"])[1]
            answer = {"data": getattr(self, operation, lambda _: {})(asked.get("variables") or {})}
        elif self.path.endswith("/file_stream"):
            self.stream(self.server.runs[self.path.split("/")[-2]], json.loads(body))
        elif self.command == "PUT":
            self.server.files[self.path] = body
        content = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = route

    def stream(self, run, sent):
        files = sent.get("files", {})
        run["history"] += map(json.loads, files.get("wandb-history.jsonl", {}).get("content", []))
        for line in files.get("wandb-summary.json", {}).get("content", []):
            run["summary"] = json.loads(line)
        if sent.get("complete"):
            run["state"] = "failed" if sent.get("exitcode") else "finished"

    # GraphQL operations, by their names.

    def Viewer(self, _):
        names = {"id": "1", "entity": ENTITY, "username": ENTITY, "name": ENTITY, "email": None, "admin": False}
        return {"viewer": {**names, "flags": "{}", "deletedAt": None, "teams": connection([]), "apiKeys": None}}

    GetViewer = GetDefaultEntity = Viewer

    def GetProjects(self, _):
        same = {"entityName": ENTITY, "createdAt": "2020-01-01T00:00:00", "isBenchmark": False, "user": None}
        return {"models": connection([{"id": name, "name": name, **same} for name in self.server.projects])}

    def CreateProject(self, asked):
        name = asked.get("input", asked)["name"]
        self.server.projects.add(name)
        return {"upsertModel": {"model": {"id": name, "name": name, "entityName": ENTITY}, "inserted": True}}

    def upsertView(self, asked):
        view_id = asked["id"] or f"view{len(self.server.views) + 1}"
        project = {"id": "1", "name": asked["projectName"], "entityName": asked["entityName"]}
        self.server.views[view_id] = view = {**asked, "id": view_id, "project": project}
        return {"upsertView": {"view": view, "inserted": not asked["id"]}}

    def Runs(self, asked):
        wanted = json.loads(asked["filters"])["name"]["$in"]
        runs = [
            {"id": name, "name": name, "displayName": name, "state": run["state"], "tags": [], "sweepName": None}
            for name, run in self.server.runs.items()
            if name in wanted
        ]
        return {"project": {"internalId": "1", "runCount": len(runs), "readOnly": False, "runs": connection(runs)}}

    def RunResumeStatus(self, asked):
        run = self.server.runs.get(asked["name"])
        bucket = run and {
            "id": "1",
            "name": asked["name"],
            "summaryMetrics": json.dumps(run["summary"]),
            "historyLineCount": len(run["history"]),
            "logLineCount": 0,
            "eventsLineCount": 0,
            "historyTail": json.dumps([json.dumps(row) for row in run["history"][-1:]]),
            "eventsTail": "[]",
            "config": json.dumps(run["config"]),
            "wandbConfig": '{"t": 1}',
        }
        return {"model": {"id": "1", "name": asked["project"], "entity": {"id": "1", "name": ENTITY}, "bucket": bucket}}

    def UpsertBucket(self, asked):
        run = self.server.runs[asked["name"]]
        run.update(config=json.loads(asked.get("config") or "{}") or run["config"], project=asked["project"])
        project = {"id": "1", "name": asked["project"], "entity": {"id": "1", "name": ENTITY}}
        bucket = {"id": "1", "name": asked["name"], "displayName": asked.get("displayName"), "project": project}
        return {"upsertBucket": {"bucket": bucket, "inserted": True}}

    def CreateRunFiles(self, asked):
        files = [{"name": x, "uploadUrl": f"{self.server.url}/{asked['run']}/{x}"} for x in asked["files"]]
        return {"createRunFiles": {"runID": asked["run"], "uploadHeaders": [], "files": files}}

    def ArtifactType(self, _):
        return {"project": {"artifact": None}}

    def CreateArtifact(self, _):
        """Said to be there already: the table also goes up as a file of the run."""
        artifact = {"id": "1", "state": "COMMITTED", "artifactSequence": {"latestArtifact": None}}
        return {"createArtifact": {"artifact": artifact}}


@pytest.fixture(name="wandb_server")
def serving(monkeypatch, tmp_path):
    """Points this process at a new stand-in, with a key and with no file of the user's."""
    server, home = Server(), tmp_path / "wandb-home"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    places = {"NETRC": home / "netrc", "WANDB_CONFIG_DIR": home / "config", "WANDB_CACHE_DIR": home / "cache"}
    for name, value in {"WANDB_BASE_URL": server.url, "WANDB_API_KEY": KEY, **places}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.delenv("WANDB_MODE")
    yield server
    server.shutdown()
    server.server_close()


def offline_records(launch):
    """The records in an offline-run folder. Its file is a LevelDB log: blocks of 32 KiB, of fragments of protobufs."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, at, whole = next(launch.glob("*.wandb")).read_bytes(), 7, b""
    while at + 7 <= len(content):
        if (left := -at % 32768) and left < 7:
            at += left
            continue
        _, size, kind = struct.unpack_from("<IHB", content, at)
        whole, at = whole + content[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):  # a whole record, or the last fragment of one
            yield Record.FromString(whole)
            whole = b""


def offline_run(launch):
    def values(items):
        return {".".join(item.nested_key) or item.key: json.loads(item.value_json) for item in items}

    records = list(offline_records(launch))
    run = next(record.run for record in records if record.HasField("run"))
    return {
        "id": run.run_id,
        "config": values(run.config.update),
        "history": [values(record.history.item) for record in records if record.HasField("history")],
        "summary": {key: value for record in records for key, value in values(record.summary.update).items()},
        "axes": {record.metric.step_metric for record in records if record.metric.glob_name == "*"},
        "exit": next(record.exit.exit_code for record in records if record.HasField("exit")),
    }
