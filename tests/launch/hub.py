"""A stand-in for the Hub on the loopback, which speaks as much of its API as lamina's libraries use."""

import contextlib
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

COMMIT = "c" * 40


def _entries(files):
    folders = {str(parent) for name in files for parent in PurePosixPath(name).parents} - {"."}
    listed = [{"type": "file", "path": name, "size": len(content), "oid": "0"} for name, content in files.items()]
    return listed + [{"type": "directory", "path": name, "oid": "0"} for name in sorted(folders)]


def _answer(repositories, address, form):
    """The body, or None for what is not there."""
    path = unquote(urlsplit(address).path)
    if found := re.fullmatch(r"/(.+)/resolve/[^/]+/(.+)", path):
        content = repositories[found[1]].get(found[2])
        return content.encode() if isinstance(content, str) else content
    if not (found := re.fullmatch(r"/api/(?:models/)?((?:datasets/)?me/[^/]+)(?:/([a-z-]+)/[^/]+/?(.*))?", path)):
        return None
    files = repositories[found[1]]
    reply = {"id": found[1], "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
    if found[2] == "paths-info":
        reply = [entry for entry in _entries(files) if entry["path"] in form["paths"]]
    elif found[2] == "tree":
        within, deep = PurePosixPath(found[3]), "recursive=true" in address.lower()
        reply = [one for one in _entries(files) if within in PurePosixPath(one["path"]).parents[: None if deep else 1]]
    return json.dumps(reply).encode() if reply or found[2] != "tree" else None


@contextlib.contextmanager
def serving(repositories):
    """`repositories` holds the files of each, by `me/NAME` or `datasets/me/NAME`. Gives the address."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            form = parse_qs(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())
            body = _answer(repositories, self.path, form)
            self.send_response(404 if body is None else 200)
            own = {"X-Error-Code": "EntryNotFound"} if body is None else {"ETag": hashlib.sha256(body).hexdigest()}
            for name, value in (own | {"X-Repo-Commit": COMMIT, "Content-Length": len(body or b"")}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body or b"")

        do_HEAD = do_POST = do_GET  # noqa: N815

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
