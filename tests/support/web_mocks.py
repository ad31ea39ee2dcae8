"""Servers on loopback that stand in for the Hugging Face Hub and for S3, faults included."""

import hashlib
import json
import os
import threading
from contextlib import contextmanager
from html import escape
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

TOKEN = "hf_dummytokenthatmustnotleak"
SIGNATURE = "signature-that-must-not-leak"


def s3_error(code, message=""):
    return f"<Error><Code>{code}</Code><Message>{escape(message)}</Message></Error>".encode()


class Mock:
    def __init__(self):
        self.requests = []
        self.faults = []
        """Each is used once. Status 0 drops the connection."""

    def fail(self, method, part, status, times=1, *, code="Fault", headers=None, body=None):
        self.faults += [(method, part, status, code, headers or {}, body)] * times

    def count(self, method, part):
        return sum(each == method and part in path for each, path in self.requests)

    def handle(self, method, path, headers, body):
        self.requests.append((method, path))
        for fault in self.faults:
            if fault[0] == method and fault[1] in path:
                self.faults.remove(fault)
                # Real servers quote keys and signatures in their errors too.
                quoted = f"{path} {headers['Authorization']}"
                status, code, extra, page = fault[2:]
                text = s3_error(code, quoted) if page is None else page
                return status, {"X-Error-Message": quoted, **extra}, text
        return self.answer(method, path, headers, body)

    @contextmanager
    def serving(self):
        mock = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def respond(self):
                sent = self.rfile.read(int(self.headers["Content-Length"] or 0))
                status, headers, body = mock.handle(self.command, self.path, self.headers, sent)
                if not status:
                    self.close_connection = True
                    return
                self.send_response(status)
                for name, value in {"Content-Length": len(body), **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else body)

            do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = respond

            def log_message(self, *_):
                pass

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            self.url = f"http://127.0.0.1:{server.server_port}"
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            try:
                yield self
            finally:
                server.shutdown()


class Proxy(Mock):
    def __init__(self, endpoint):
        super().__init__()
        self._address = urlsplit(endpoint).netloc

    def answer(self, method, path, headers, body):
        connection = HTTPConnection(self._address)
        connection.request(method, path, body, {k: v for k, v in headers.items() if k != "Expect"})
        response = connection.getresponse()
        kept = {k: v for k, v in response.getheaders() if k != "Transfer-Encoding"}
        return response.status, kept, response.read()


class S3(Mock):
    """Has the one bucket `zoo`, for small objects. Listings come in pages of two."""

    def __init__(self):
        super().__init__()
        self.objects, self._metadata = {}, {}

    def environment(self):
        return {
            "AWS_ACCESS_KEY_ID": "dummy-key-id",
            "AWS_SECRET_ACCESS_KEY": "dummy-secret-key",
            "AWS_ENDPOINT_URL": self.url,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_MAX_ATTEMPTS": "1",
            "no_proxy": "127.0.0.1",
            "NO_PROXY": "127.0.0.1",
        }

    def answer(self, method, path, headers, body):
        url = urlsplit(path)
        bucket, _, key = unquote(url.path[1:]).partition("/")
        if bucket != "zoo":
            return 404, {}, s3_error("NoSuchBucket")
        if not key:
            return 200, {}, self._listing(parse_qs(url.query)).encode()
        if method == "PUT":
            self.objects[key] = body
            self._metadata[key] = {k: v for k, v in headers.items() if k.startswith("x-amz-meta")}
            return 200, {}, b""
        if method == "DELETE":
            self.objects.pop(key, None)
            return 204, {}, b""
        if key not in self.objects:
            return 404, {}, s3_error("NoSuchKey")
        return 200, {"ETag": self._etag(key), **self._metadata.get(key, {})}, self.objects[key]

    def _etag(self, key):
        return f'"{hashlib.md5(self.objects[key]).hexdigest()}"'

    def _listing(self, query):
        keys = sorted(key for key in self.objects if key.startswith(query.get("prefix", [""])[0]))
        start = int(query.get("continuation-token", [0])[0])
        page = "".join(
            f"<Contents><Key>{escape(key)}</Key><ETag>{self._etag(key)}</ETag>"
            f"<Size>{len(self.objects[key])}</Size>"
            "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
            for key in keys[start : start + 2]
        )
        return (
            f"<ListBucketResult><IsTruncated>{str(start + 2 < len(keys)).lower()}</IsTruncated>"
            f"<NextContinuationToken>{start + 2}</NextContinuationToken>{page}</ListBucketResult>"
        )


class Hub(Mock):
    """Has the private repository acme/zoo. Listings come in pages of two."""

    def __init__(self):
        super().__init__()
        self.revisions = {"main": {}}
        self.files = self.revisions["main"]
        self._commits, self._blobs = {}, {}

    def environment(self, folder):
        return {
            "HF_ENDPOINT": self.url,
            "HF_TOKEN": TOKEN,
            "HF_HOME": str(folder),
            "no_proxy": "127.0.0.1",
            "NO_PROXY": "127.0.0.1",
        }

    def downloads(self):
        return [path for method, path in self.requests if method == "GET" and "/cdn/" in path]

    def answer(self, method, path, headers, body):
        url = urlsplit(path)
        parts = [unquote(part) for part in url.path.removeprefix("/api/models").split("/")[1:]]
        if parts[0] == "cdn":
            return 200, {"ETag": parts[1]}, self._blobs[parts[1]]
        if parts[:2] == ["acme", "gated"]:
            return 403, {"X-Error-Code": "GatedRepo"}, b""
        if parts[:2] != ["acme", "zoo"] or headers["Authorization"] != f"Bearer {TOKEN}":
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        verb, revision, name = parts[2], parts[3], "/".join(parts[4:])
        if (files := {**self.revisions, **self._commits}.get(revision)) is None:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        found = self._tree(files, name, url) if verb == "tree" else self._resolve(files, name)
        return found or (404, {"X-Error-Code": "EntryNotFound"}, b"")

    def _resolve(self, files, name):
        if name not in files:
            return None
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        digest = hashlib.sha256(files[name]).hexdigest()
        self._commits[commit], self._blobs[digest] = dict(files), files[name]
        headers = {
            "X-Repo-Commit": commit,
            "X-Linked-Etag": f'"{digest}"',
            "X-Linked-Size": len(files[name]),
            "Location": f"{self.url}/cdn/{digest}/{quote(name)}?Signature={SIGNATURE}",
        }
        return 302, headers, b""

    def _tree(self, files, folder, url):
        names = sorted(name for name in files if not folder or name.startswith(f"{folder}/"))
        if not names:
            return None
        start = int(parse_qs(url.query).get("cursor", [0])[0])
        page = [{"type": "directory", "path": "some", "oid": "0"}]
        for name in names[start : start + 2]:
            size, digest = len(files[name]), hashlib.sha256(files[name]).hexdigest()
            lfs = {"oid": digest, "size": size, "pointerSize": 130}
            page.append({"type": "file", "path": name, "size": size, "oid": "0", "lfs": lfs})
        link = {"Link": f'<{self.url}{url.path}?cursor={start + 2}>; rel="next"'}
        return 200, link if start + 2 < len(names) else {}, json.dumps(page).encode()
