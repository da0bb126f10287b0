#!/usr/bin/env python3
"""Times model calls through the gate with and without the check of model APIs, and prints Markdown.

The two take turns, so that a busy machine slows them alike. A missed target is shown, not an error.
"""

import argparse
import http.client
import http.server
import json
import queue
import statistics
import tempfile
import threading
import time
from pathlib import Path

from harness import Failure, gate, machine, markdown

TARGET_MS = 3
SIZE = 1 << 20
EVENTS = 20
EVENT = b'data: {"type":"response.output_text.delta","delta":"word"}\n\n'
LAST_EVENT = b'data: {"type":"response.completed","response":{"usage":{"input_tokens":9,"output_tokens":9}}}\n\n'
ALLOW = 'network.allowed_domains = ["127.0.0.1:*"]\n'
POLICIES = {"unchecked": ALLOW, "checked": ALLOW + 'models.apis = { "127.0.0.1" = "openai" }\n'}

# The provider sends each event only once the client has the one before, so one that is held back stalls the run.
received: queue.SimpleQueue[None] = queue.SimpleQueue()


class Provider(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-length", str(EVENTS * len(EVENT) + len(LAST_EVENT)))
        self.end_headers()
        for _ in range(EVENTS):
            self.wfile.write(EVENT)
            received.get(timeout=30)
        self.wfile.write(LAST_EVENT)

    def log_message(self, *_: object) -> None:
        pass


def conversation() -> bytes:
    """A coding agent's history: calls of a shell, each with about 1 KiB of source code as its output."""
    source = Path(__file__).read_text()
    items: list[dict[str, str]] = []
    size = 0
    while size < SIZE:
        call, start = f"call_{len(items)}", len(items) * 37 % 2000
        arguments = json.dumps({"cmd": "sed -n 1,30p benches/models.py"})
        items.append({"type": "function_call", "call_id": call, "name": "exec_command", "arguments": arguments})
        items.append({"type": "function_call_output", "call_id": call, "output": source[start : start + 1024]})
        size += len(json.dumps(items[-2:]))
    return json.dumps(
        {"model": "gpt-6", "tools": [{"type": "function", "name": "exec_command"}], "input": items}
    ).encode()


def call(connection: http.client.HTTPConnection, url: str, body: bytes) -> tuple[float, float]:
    """The milliseconds until the response's head, and for each event after it."""
    began = time.perf_counter()
    connection.request("POST", url, body, {"content-type": "application/json"})
    response = connection.getresponse()
    answered = time.perf_counter()
    for _ in range(EVENTS):
        if response.read(len(EVENT)) != EVENT:
            raise Failure(f"the call got status {response.status}, or the wrong event")
        received.put(None)
    response.read()
    return (answered - began) * 1e3, (time.perf_counter() - answered) * 1e3 / EVENTS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=Path(__file__).parents[1] / "target/release/egressgate")
    parser.add_argument("--rounds", type=int, default=300)
    arguments = parser.parse_args()
    gate.require(arguments.binary)
    provider = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Provider)
    threading.Thread(target=provider.serve_forever, daemon=True).start()
    url, body = f"http://127.0.0.1:{provider.server_port}/v1/responses", conversation()
    binary = arguments.binary.resolve()
    with (
        tempfile.TemporaryDirectory() as one,
        tempfile.TemporaryDirectory() as other,
        gate.Gate(binary, Path(one), POLICIES["unchecked"]) as unchecked,
        gate.Gate(binary, Path(other), POLICIES["checked"]) as checked,
    ):
        connections = [http.client.HTTPConnection("127.0.0.1", each.port, timeout=30) for each in (unchecked, checked)]
        rounds = [[call(connection, url, body) for connection in connections] for _ in range(arguments.rounds)]
        if not any(record.get("operation") == "model.call gpt-6" for record in checked.records()):
            raise Failure("the calls were not checked")
    lines = []
    for index, (name, target) in enumerate([("A 1 MiB call", f"under {TARGET_MS} ms"), ("An event", "none held back")]):
        before, after = (statistics.median(times[side][index] for times in rounds) for side in range(2))
        lines.append([name, f"{before:.3f}", f"{after:.3f}", f"{after - before:+.3f}", f"{after / before:.2f}", target])
    print(f"Medians of {arguments.rounds} rounds, in ms, on {machine.hardware()}.\n")
    print(markdown.table(["", "Unchecked", "Checked", "Added", "Ratio", "Target"], lines))


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        raise SystemExit(f"models.py: {failure}") from None
