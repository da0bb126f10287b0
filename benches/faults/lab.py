"""The gate under test: one policy, default limits, and a cap on its memory."""

import json
import ssl
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from harness import Failure
from harness.gate import ALIAS, HOOK_PROGRAM, Gate

from faults import http2, servers
from faults.http1 import Connection, Message, request
from faults.servers import OPEN, Servers, body_for

# The default `max_memory`, and the size at which a gate is killed.
MAX_MEMORY_MIB, MEMORY_CAP_MIB = 256, 512


@dataclass(frozen=True)
class Finding:
    """A line of the report."""

    title: str
    result: str
    passed: bool = True


class Subject:
    """A running gate, and the ways to reach it."""

    def __init__(self, gate: Gate, origin_ca: Path) -> None:
        self.gate = gate
        # Each trusts one CA, which proves whether the gate opened the TLS or relayed it.
        self.inspected_tls = ssl.create_default_context(cafile=gate.ca)
        self.tunnelled_tls = ssl.create_default_context(cafile=origin_ca)
        self.http2_tls = ssl.create_default_context(cafile=gate.ca)
        self.http2_tls.set_alpn_protocols(["h2"])

    def plain(self) -> Connection:
        return Connection.to(self.gate.port)

    def https(self, host: str) -> Connection:
        return self.plain().connect(host).secure(self.inspected_tls, host)

    def http2(self, host: str) -> http2.Session:
        return http2.Session(self.plain().connect(host).secure(self.http2_tls, host), host)

    def good_request(self) -> float:
        """Makes an inspected request on a new connection, and returns how many seconds it took."""
        began = time.monotonic()
        with self.https(OPEN) as connection:
            expect(connection.ask(request("GET", "/small", OPEN)), 200, body_for("/small"))
        return time.monotonic() - began


@dataclass(frozen=True)
class Lab:
    """What every part of a run shares."""

    binary: Path
    folder: Path
    servers: Servers

    def policy(self, flip_is_allowed: bool = True, settings: str = "") -> str:
        """The policy, with `settings` at its top."""
        hook = json.dumps([sys.executable, str(HOOK_PROGRAM)])
        denied = [f"*.{servers.DENIED}", *([] if flip_is_allowed else [servers.FLIP])]
        return f"""{settings}
[network]
allowed_domains = ["*.{servers.ZONE}"]
denied_domains = {json.dumps(denied)}
tunnel_domains = ["*.{servers.TUNNEL}"]
allowed_networks = ["{servers.ADDRESS}/32", "{servers.H2_ADDRESS}/32", "{servers.BULK_ADDRESS}/32"]
[[rules]]
hosts = ["{OPEN}"]
paths = ["/secret/**"]
action = "deny"
[credentials.api]
env = "BENCH_TOKEN"
alias = "{ALIAS}"
hosts = ["{servers.API}"]
hooks = ["paths"]
[hooks.paths]
paths = ["/token/**"]
[hooks.program]
hosts = ["{servers.HOOKED}"]
command = {hook}
persistent = true
[hooks.reader]
hosts = ["{servers.READ}"]
command = {hook}
persistent = true
body = true
[tls]
extra_roots = ["{self.servers.ca}"]
[dns]
servers = ["{servers.ADDRESS}:53"]
"""

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="gate-", dir=self.folder))

    @contextmanager
    def subject(self, settings: str = "") -> Iterator[Subject]:
        """A new gate. It is a failure if it dies, panics or passes the cap, whatever else went wrong."""
        with Gate(self.binary, self.new_folder(), self.policy(settings=settings)) as gate, capped(gate):
            try:
                yield Subject(gate, self.servers.ca)
            finally:
                if "panicked" in (printed := gate.printed()):
                    raise Failure(f"the gate {printed[printed.index('panicked') :][:300]}")
            if (peak := gate.peak_kib() // 1024) > MEMORY_CAP_MIB:
                raise Failure(f"the gate took {peak} MiB")


@contextmanager
def capped(gate: Gate) -> Iterator[None]:
    """Kills the gate once the kernel's high-water mark for it passes the cap."""
    done, killed = threading.Event(), threading.Event()

    def watch() -> None:
        with suppress(Failure):
            while not done.wait(0.05):
                if gate.peak_kib() > MEMORY_CAP_MIB * 1024:
                    killed.set()
                    gate.kill()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()
        if killed.is_set():
            raise Failure(f"the gate was killed for taking over {MEMORY_CAP_MIB} MiB")


def expect(response: Message, status: int, body: bytes | None = None) -> str:
    """The response's verdict, once it is known to have that status and body."""
    if response.status != status or (body is not None and response.body != body):
        raise Failure(f"expected {status}, got {response.status} with {response.body[:200]!r}")
    return response.verdict
