"""A Hugging Face hub on loopback. Like the real one, it redirects large files to another host."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, code, headers, body=b""):
        self.send_response(code)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def send_file(self, name, headers):
        hub = self.server.hub
        body, code = hub.served.get(name, hub.files[name]), 200
        if "Range" in self.headers and hub.resumes:
            first, _, last = self.headers["Range"].removeprefix("bytes=").partition("-")
            start, end = int(first), min(int(last or len(body)) + 1, len(body))
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(body)}"
            body, code = body[start:end], 206
        headers["Content-Length"] = len(body)
        if self.server is hub.storage:
            body = body[: hub.allowance]
            hub.allowance -= len(body)
        self.reply(code, headers, body)

    def do_GET(self):
        hub = self.server.hub
        hub.requests.append((self.command, self.path, self.headers))
        if self.server is hub.storage:
            return self.send_file(self.path.removeprefix("/storage/"), {})
        if re.fullmatch(f"/api/models/org/model(-GGUF)?/revision/{hub.commit}", self.path):
            siblings = [{"rfilename": name} for name in hub.files]
            return self.reply(200, {}, json.dumps({"siblings": siblings}).encode())
        repo, _, rest = self.path[1:].partition("/resolve/")
        name = rest.partition("/")[2]
        if repo == "old/name":
            return self.reply(307, {"Location": f"/org/model/resolve/{rest}"})
        if repo not in ("org/model", "org/model-GGUF"):
            return self.reply(401, {"X-Error-Code": "RepoNotFound"})
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            return self.reply(401, {"X-Error-Code": "GatedRepo"})
        if hub.failure:
            return self.reply(hub.failure, {})
        headers = {"X-Repo-Commit": hub.commit}
        if name not in hub.files:
            return self.reply(404, headers | {"X-Error-Code": "EntryNotFound"})
        data = hub.files[name]
        if not name.endswith((".safetensors", ".gguf")):
            blob_id = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
            return self.send_file(name, headers | {"ETag": f'W/"{hub.etag or blob_id}"'})
        headers["X-Linked-Etag"] = f'"{hashlib.sha256(data).hexdigest()}"'
        headers["X-Linked-Size"] = hub.claimed_size or len(data)
        location = f"http://localhost:{hub.storage.server_port}/storage/{name}"
        return self.reply(302, headers | {"Location": location})

    do_HEAD = do_GET


class MockHub:
    def __init__(self, folder):
        self.files = {path.name: path.read_bytes() for path in folder.iterdir()}
        self.commit = "a" * 40
        self.requests = []
        self.served = {}  # bytes sent in place of a file's
        self.allowance = 1 << 60  # bytes of large files, before connections start to drop
        self.resumes = True
        self.token = self.failure = self.etag = self.claimed_size = None
        self.api, self.storage = self.start(), self.start()
        self.url = f"http://127.0.0.1:{self.api.server_port}"

    def start(self):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub = self
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    def stop(self):
        for server in self.api, self.storage:
            server.shutdown()
            server.server_close()

    def large_downloads(self):
        return [headers for _, path, headers in self.requests if path.startswith("/storage")]
