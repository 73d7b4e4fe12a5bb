"""A loopback web server that answers GET and, unless told to, nothing else, and fails on request."""

import threading
from collections import Counter, defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class FileServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.url = folder, f"http://127.0.0.1:{self.server_port}"
        # By file name, what the next requests get: a status, (status, headers), "drop", "hang up", "alter", "stall"
        # or "silence".
        self.faults = defaultdict(list)
        self.requests = []  # (name, query, headers)
        self.ranges = self.answers_head = False
        self.allows = lambda query, headers: True
        self.stalled, self.released = threading.Event(), threading.Event()

    @property
    def gets(self):
        return Counter(name for name, _, _ in self.requests)

    def handle_error(self, *_):
        """Clients are killed on purpose."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_HEAD(self):
        file = self.server.folder / unquote(urlsplit(self.path).path).lstrip("/")
        if not self.server.answers_head:
            self.send_error(501)
        elif not file.is_file():
            self.send_error(404)
        else:
            self.send_bare(200, {"Content-Length": file.stat().st_size})

    def send_bare(self, status, headers):
        self.send_response(status)
        for name, value in {"Content-Length": 0, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        name = unquote(url.path).lstrip("/")
        server.requests.append((name, url.query, self.headers))
        fault = server.faults[name].pop(0) if server.faults[name] else None
        if fault == "silence":
            server.stalled.set()
            server.released.wait()
        if fault in ("hang up", "silence"):
            self.close_connection = True
        elif isinstance(fault, int):
            self.send_error(fault)
        elif isinstance(fault, tuple):
            self.send_bare(*fault)
        elif not server.allows(url.query, self.headers):
            self.send_error(403)
        elif not (server.folder / name).is_file():
            self.send_error(404)
        else:
            self.send_file(server.folder / name, fault)

    def send_file(self, path, fault):
        content, start = path.read_bytes(), 0
        if self.server.ranges and "Range" in self.headers:
            start = int(self.headers["Range"].removeprefix("bytes=").partition("-")[0])
            if start >= len(content):
                self.send_error(416)
                return
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.send_header("Content-Type", "text/html" if content.startswith(b"<html") else "application/octet-stream")
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        body = content[start:][::-1] if fault == "alter" else content[start:]
        self.wfile.write(body[: len(body) // 2])
        if fault == "stall":
            self.server.stalled.set()
            self.server.released.wait()
        if fault == "drop":
            self.close_connection = True
        else:
            self.wfile.write(body[len(body) // 2 :])


@contextmanager
def serve(folder):
    with FileServer(folder) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.released.set()
            server.shutdown()
