"""An HTTP/1.1 origin, with and without TLS: files, git's smart protocol, and bulk transfers."""

import base64
import os
import socket
import ssl
import subprocess
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from email.message import Message
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from rig.network import ADDRESSES, WEB, Certificates, serve_in_background, wait_until

GIT_SECRET = "ghp_" + "r3alS3cretOfTheTestOrigin".ljust(36, "0")
MEBIBYTE = 1 << 20


@dataclass
class Seen:
    method: str
    target: str
    headers: Message


class Web:
    def __init__(self, root: Path, certificates: Certificates) -> None:
        self.root = root
        self.seen: list[Seen] = []
        serve_in_background(Listener(self, 80, None))
        serve_in_background(Listener(self, 443, certificates.server_context()))

    def targets(self) -> list[str]:
        return [request.target for request in self.seen]


class Listener(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(
        self,
        web: Web,
        port: int,
        tls: ssl.SSLContext | None,
        address: str = ADDRESSES[WEB],
        handler: "type[Handler] | None" = None,
    ) -> None:
        self.handler = handler or Handler
        super().__init__((address, port), self.handler)
        self.web = web
        self.tls = tls

    def finish_request(self, request: Any, client_address: Any) -> None:
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        try:
            if self.tls:
                request = self.tls.wrap_socket(request, server_side=True)
            self.handler(request, client_address, self, directory=self.web.root)
        except (ConnectionError, ssl.SSLError):
            pass  # A client may leave without a goodbye.


class Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Listener

    def parse_request(self) -> bool:
        parsed = super().parse_request()
        if parsed:
            self.server.web.seen.append(Seen(self.command, self.path, self.headers))
        return parsed

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_HEAD(self) -> None:
        if self.path.startswith("/zeros/"):
            self.start(200, int(self.path.removeprefix("/zeros/")) * MEBIBYTE)
        else:
            super().do_HEAD()

    def do_GET(self) -> None:
        if self.path.startswith("/git/"):
            self.git()
        elif self.path.startswith("/zeros/"):
            self.do_HEAD()
            for _ in range(int(self.path.removeprefix("/zeros/"))):
                self.wfile.write(bytes(MEBIBYTE))
        elif self.path == "/dies":
            self.start_chunks("text/plain")
            self.chunk(b"the first half")
            self.close_connection = True
        elif self.path == "/events":
            self.events()
        else:
            super().do_GET()

    def do_POST(self) -> None:
        if self.path.startswith("/git/"):
            self.git()
            return
        length = checksum = 0
        for piece in self.body():
            length += len(piece)
            checksum = zlib.crc32(piece, checksum)
        self.reply(200, f"{length} {checksum}".encode())

    do_PUT = do_POST

    def events(self) -> None:
        """Sends each event only once the client has answered the last with a request of its own."""
        self.start_chunks("text/event-stream")
        for number in range(3):
            for piece in [b"data", b": %d" % number, b"\n\n"]:
                self.chunk(piece)
            receipt = f"/hello.txt?{number}"
            wait_until(lambda: receipt in self.server.web.targets(), receipt)  # noqa: B023
        self.chunk(b"")

    def start_chunks(self, media_type: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", media_type)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()

    def chunk(self, piece: bytes) -> None:
        self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))

    def git(self) -> None:
        body = b"".join(self.body())
        expected = "Basic " + base64.b64encode(f"agent:{GIT_SECRET}".encode()).decode()
        if "git-receive-pack" in self.path and self.headers["Authorization"] != expected:
            self.reply(401, b"", "WWW-Authenticate: Basic realm=git")
            return
        self.http_backend(body)

    def http_backend(self, body: bytes) -> None:
        path, _, query = self.path.partition("?")
        cgi = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": self.directory,
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REMOTE_USER": "agent",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        output = subprocess.check_output(["git", "http-backend"], input=body, env=cgi)
        head, _, content = output.partition(b"\r\n\r\n")
        self.reply(200, content, *head.decode().splitlines())

    def body(self) -> Iterator[bytes]:
        if self.headers["Transfer-Encoding"] == "chunked":
            while size := int(self.rfile.readline(), 16):
                yield self.rfile.read(size)
                self.rfile.readline()
            self.rfile.readline()
            return
        left = int(self.headers.get("Content-Length", 0))
        while left and (piece := self.rfile.read(min(left, MEBIBYTE))):
            left -= len(piece)
            yield piece

    def start(self, status: int, length: int, *headers: str) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(length))
        for header in headers:
            self.send_header(*header.split(": ", 1))
        self.end_headers()

    def reply(self, status: int, body: bytes, *headers: str) -> None:
        self.start(status, len(body), *headers)
        self.wfile.write(body)
