"""A folder over HTTP, which counts what it sends and misbehaves on request.

With a bucket's name as the first folder, it also passes for S3.
"""

import hashlib
import os
import socket
import struct
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: Message
    #: How many requests with this method and path came before.
    earlier: int

    @property
    def name(self):
        return self.path.rpartition("/")[2]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def serve(self):
        url, server = urlsplit(self.path), self.server
        self.body = self.read_body()
        with server.lock:
            key = (self.command, unquote(url.path))
            query = dict(parse_qsl(url.query, keep_blank_values=True))
            self.asked = Request(*key, query, self.headers, server.counts[key])
            server.counts[key] += 1
            server.requests.append(self.asked)
        time.sleep(server.delay)
        self.fault = server.fault(self.asked) or None
        if isinstance(self.fault, int):
            self.reply(self.fault)
        elif isinstance(self.fault, tuple):
            self.reply(*self.fault)
        elif self.fault in ("reset", "stall"):
            self.break_off(self.fault)
        else:
            try:
                self.route(self.asked)
            except FileNotFoundError:
                self.not_found()

    do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = serve

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks = []
        while not chunks or chunks[-1]:
            chunks.append(self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2])
        return b"".join(chunks)

    def route(self, asked):
        if "list-type" in asked.query:
            self.reply(200, b"<ListBucketResult></ListBucketResult>")
        else:
            self.serve_file(asked.path)

    def not_found(self):
        self.reply(404)

    def file(self, path):
        return self.server.root / path.lstrip("/")

    def serve_file(self, path):
        file = self.file(path)
        if self.command == "PUT":
            self.store(path, self.body)
            self.reply(200, headers={"ETag": '"stored"'})
        elif self.command == "DELETE":
            file.unlink()
            self.reply(204)
        else:
            self.send_file(file)

    def store(self, path, data):
        self.file(path).parent.mkdir(parents=True, exist_ok=True)
        self.file(path).write_bytes(data)

    def reply(self, status, body=b"", headers=None):
        self.send_head(status, {"Content-Length": len(body), **(headers or {})})
        if self.command != "HEAD":
            self.wfile.write(body)

    def send_head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def send_file(self, file):
        # Opened once, so that a file which is replaced meanwhile gives one version throughout.
        with open(file, "rb") as source:
            self.send_opened(source)

    def send_opened(self, file):
        stat, wanted = os.fstat(file.fileno()), self.headers["Range"]
        headers = {
            "ETag": etag_of(stat),
            "Last-Modified": formatdate(stat.st_mtime, usegmt=True),
        }
        if self.server.hashes_content:
            headers["ETag"] = f'"{hashlib.md5(file.read()).hexdigest()}"'
        start, end = 0, stat.st_size
        if wanted and not self.server.is_primitive:
            first, last = wanted.removeprefix("bytes=").split("-")
            start, end = int(first), min(int(last or end) + 1, end)
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{stat.st_size}"
        headers["Content-Length"] = end - start
        if self.server.is_primitive:
            headers = {"Connection": "close"}
        self.send_head(206 if "Content-Range" in headers else 200, headers)
        if self.command == "HEAD":
            return
        if self.fault == "garble":
            self.wfile.write(b"\xee" * (end - start))
        elif self.fault == "flip":
            data = os.pread(file.fileno(), end - start, start)
            self.wfile.write(data[:-1] + bytes([data[-1] ^ 1]))
        elif self.fault:
            self.pour(file, start, (start + end) // 2)
            self.break_off(self.fault.removeprefix("half, then "))
        else:
            self.pour(file, start, end)

    def pour(self, file, start, end):
        began, server = time.perf_counter(), self.server
        step = min(1 << 20, int(server.rate / 50)) if server.rate else 1 << 20
        for at in range(start, end, step):
            count = min(step, end - at)
            if server.rate:
                due = began + (at + count - start) / server.rate
                time.sleep(max(0, due - time.perf_counter()))
            with server.lock:
                server.sent[self.asked.name] += count
                turn = server.free_at = max(server.free_at, time.perf_counter())
                server.free_at += count / server.total_rate
            time.sleep(max(0, turn - time.perf_counter()))
            self.connection.sendfile(file, at, count)

    def break_off(self, how):
        self.close_connection = True
        if how == "stall":
            self.server.is_closing.wait()
        elif how == "reset":
            linger = struct.pack("ii", 1, 0)
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            self.rfile.close()
            self.connection.close()


class Bucket(Handler):
    """Also lists its files, as S3 does."""

    def route(self, asked):
        if "list-type" not in asked.query:
            return super().route(asked)
        bucket, prefix = self.file(asked.path), asked.query.get("prefix", "")
        paths = sorted(path for path in (bucket / prefix).rglob("*") if path.is_file())
        first = int(asked.query.get("continuation-token", 0))
        page = [
            f"<Contents><Key>{escape(str(path.relative_to(bucket)))}</Key><Size>{stat.st_size}</Size>"
            f"<ETag>{etag_of(stat)}</ETag><LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
            for path in paths[first : first + 1000]
            for stat in [path.stat()]
        ]
        if paths[first + 1000 :]:
            page.append(f"<NextContinuationToken>{first + 1000}</NextContinuationToken>")
        self.reply(200, f"<ListBucketResult>{''.join(page)}</ListBucketResult>".encode())


def etag_of(stat):
    return f'"{stat.st_mtime_ns}-{stat.st_size}"'


class Server(ThreadingHTTPServer):
    """`fault` is asked about each request, and answers with one of these:

    nothing; a status, or `(status, body, headers)`; `"reset"` or `"stall"`; `"garble"` or `"flip"`
    for a body that is all wrong, or wrong in its last bit; `"half, then close"`, `"half, then
    reset"` or `"half, then stall"`.
    """

    request_queue_size = 256

    def __init__(self, root, handler=Handler, delay=0.0, rate=None, tls=None):
        super().__init__(("127.0.0.1", 0), handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.root, self.delay, self.rate = Path(root), delay, rate
        self.fault = lambda _: None
        #: Bytes a second over all connections, and when their line is free again.
        self.total_rate, self.free_at = float("inf"), 0.0
        #: No ranges, no lengths and no ETags.
        self.is_primitive = False
        #: ETags as on S3, which stay when the same bytes are stored again.
        self.hashes_content = False
        self.lock, self.is_closing = threading.Lock(), threading.Event()
        self.requests, self.counts, self.sent = [], Counter(), Counter()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.is_closing.set()
        self.shutdown()
        with suppress(OSError):
            self.server_close()

    def handle_error(self, request, client_address):
        # Clients are killed, and hang up, on purpose.
        if not isinstance(sys.exc_info()[1], OSError):
            super().handle_error(request, client_address)

    def shard_gets(self):
        """How often each shard was asked for."""
        gets = [it.name for it in self.requests if it.method == "GET"]
        return Counter(name for name in gets if name.startswith("shard."))

    def shard_bytes(self):
        return sum(count for name, count in self.sent.items() if name.startswith("shard."))
