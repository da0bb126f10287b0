#!/usr/bin/env python3
"""Compares a gate with one named client and one with 1,000: start-up, memory and CPU for a request.

Each client has a token, a host and a credential of its own, over a shared list of 10,000 hosts.
"""

import argparse
import base64
import http.client
import http.server
import secrets
import statistics
import sys
import tempfile
import threading
from contextlib import ExitStack, closing
from pathlib import Path

from harness import Failure
from harness.gate import Gate, require
from harness.markdown import table

SHARED_HOSTS = 10_000
ROUNDS = 5


class Origin(http.server.BaseHTTPRequestHandler):
    """Answers every GET with an empty 200."""

    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")


def start(binary: Path, folder: Path, clients: int, port: int) -> Gate:
    """A gate whose clients may all reach the origin on `port`."""
    folder.mkdir()
    policy = f"network.allowed_domains = {[f'h{n}.example' for n in range(SHARED_HOSTS)]}\n"
    for n in range(clients):
        policy += f"clients.t{n} = {{ token.file = 't{n}.token', policy = 't{n}.toml' }}\n"
        (folder / f"t{n}.token").write_text(f"token-of-client-{n}")
        (folder / f"t{n}.secret").write_text(secrets.token_hex(20))
        (folder / f"t{n}.toml").write_text(
            f"network.allowed_domains = ['127.0.0.1:{port}']\nhooks.reads.methods = ['GET']\n"
            f"credentials.api = {{ env = 'KEY', secret.file = 't{n}.secret', "
            f"hosts = ['api{n}.example'], hooks = ['reads'] }}\n"
        )
    return Gate(binary, folder, policy)


def microseconds(gate: Gate, port: int, requests: int) -> float:
    """The gate's CPU time for one request of the first client's."""
    login = {"Proxy-Authorization": "Basic " + base64.b64encode(b"x:token-of-client-0").decode()}
    with closing(http.client.HTTPConnection("127.0.0.1", gate.port, timeout=60)) as connection:
        before = gate.cpu_seconds()
        for _ in range(requests):
            connection.request("GET", f"http://127.0.0.1:{port}/", headers=login)
            response = connection.getresponse()
            body = response.read()
            if response.status != 200:
                raise Failure(f"{response.status}: {body!r}")
        return (gate.cpu_seconds() - before) / requests * 1e6


def main() -> None:
    """Prints the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).resolve().parents[1] / "target/release/egressgate"
    parser.add_argument("--binary", type=lambda text: Path(text).resolve(), default=default)
    parser.add_argument("--quick", action="store_true", help="100 clients, and few requests")
    args = parser.parse_args()
    require(args.binary)
    sizes, requests = ((1, 100), 100) if args.quick else ((1, 1000), 5000)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        origin = stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Origin))
        threading.Thread(target=origin.serve_forever, daemon=True).start()
        stack.callback(origin.shutdown)
        port = origin.server_port
        gates = [stack.enter_context(start(args.binary, folder / str(n), n, port)) for n in sizes]
        rounds = [[microseconds(gate, port, requests) for gate in gates] for _ in range(ROUNDS)]
        costs = [statistics.median(column) for column in zip(*rounds, strict=True)]
        lines = [
            [str(size), f"{gate.start_seconds:.2f}", str(gate.resident_kib() >> 10), f"{cost / costs[0]:.2f}"]
            for size, gate, cost in zip(sizes, gates, costs, strict=True)
        ]
    print(table(["Clients", "Start (s)", "Memory (MiB)", "CPU for a request, against one client"], lines))


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(str(failure))
