"""What the gate is held to without a peer: each feature's cost, and its memory."""

import json
import secrets
import select
import ssl
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from http.client import HTTPResponse

from harness import Failure
from harness.gate import ALIAS, HOOK_PROGRAM, SECRET, Gate

from comparison import load, sigv4
from comparison.origin import HOST, SMALL
from comparison.proxies import Bench, Proxy, allowlist
from comparison.rows import HTTP2, HTTPS, Requests, Transfer, Work, measure

# Time for the gate and its allocator to give back what idle connections no longer need.
SETTLE_SECONDS = 2


@dataclass(frozen=True)
class Figure:
    """A measured value, and the most (or, with `at_least`, the least) that it may be."""

    title: str
    value: float
    limit: float
    unit: str
    basis: str = ""
    at_least: bool = False

    def cells(self) -> list[str]:
        """The figure as a line of the table."""
        met = self.value >= self.limit if self.at_least else self.value <= self.limit
        bound = f"at {'least' if self.at_least else 'most'} {self.limit:g}{self.unit}"
        value = f"{round(self.value, 2):g}{self.unit}"
        return [self.title, value, self.basis, f"{bound}, {'met' if met else 'missed'}"]


def credentials(bench: Bench) -> Iterator[Figure]:
    """An alias behind a declarative hook, then behind a hook program, against no credential."""
    declarative = f"""
[credentials.bench]
env = "BENCH_TOKEN"
alias = "{ALIAS}"
hosts = ["{HOST}"]
hooks = ["private"]
[hooks.private]
methods = ["GET"]
paths = ["/private/**"]
"""
    command = json.dumps([sys.executable, str(HOOK_PROGRAM)])
    program = f"{declarative}command = {command}\npersistent = true\n"
    header = ["-H", f"Authorization: Bearer {ALIAS}"]
    # nginx answers 200 here only to the real secret.
    private = Requests(f"https://{HOST}/private/small", headers=header)
    with ExitStack() as running:
        none, alias, hooked = (_kept(running, bench.gate(tables=tables)) for tables in ("", declarative, program))
        if load.curl(bench, alias, [*header, f"https://{HOST}/private/secret"]) != ALIAS.encode():
            raise Failure("the secret in a response was not replaced by its alias")
        plain = Requests(HTTPS.url, headers=header)
        base, swapped, asked = _costs(bench, (none, plain), (alias, private), (hooked, private))
    title = "Alias, declarative hook and scrubbing: added to an inspected request"
    yield Figure(title, (swapped / base - 1) * 100, 15, "%", _micros(swapped, base))
    title = "Persistent hook program: added to that, the program's own time included"
    yield Figure(title, (asked - swapped) * 1e6, 100, " µs", _micros(asked, swapped))


def signing(bench: Bench) -> Iterator[Figure]:
    """Verifying an AWS signature and signing again, against the same request with no credential."""
    keys = bench.new_folder("aws") / "keys.json"
    keys.write_text(json.dumps({"AccessKeyId": "AKIABENCHREALKEY0000", "SecretAccessKey": SECRET}))
    tables = f"""
[credentials.aws]
kind = "aws"
secret = {{ file = "{keys}" }}
hosts = ["{HOST}"]
hooks = ["reads"]
[hooks.reads]
methods = ["GET"]
"""
    with ExitStack() as running:
        none, signer = (_kept(running, bench.gate(tables=each)) for each in ("", tables))
        assert isinstance(signer.process, Gate)
        aliases = signer.process.variables()
        headers = sigv4.headers(HOST, "/small", aliases["AWS_ACCESS_KEY_ID"], aliases["AWS_SECRET_ACCESS_KEY"])
        signed = Requests(HTTPS.url, headers=headers)
        base, cost = _costs(bench, (none, signed), (signer, signed))
    yield Figure("AWS signing: added to an inspected request", (cost - base) * 1e6, 30, " µs", _micros(cost, base))


def vaults(bench: Bench) -> Iterator[Figure]:
    """The start and first request with 1,000 credentials, against 100. Linear growth is 10 times."""

    def seconds(count: int) -> float:
        folder, tables = bench.new_folder("secrets"), '[hooks.reads]\nmethods = ["GET"]\n'
        for number in range(count):
            (folder / str(number)).write_text(f"ghp_{secrets.token_hex(18)}")
            tables += f'[credentials.c{number}]\nenv = "KEY_{number}"\nhosts = ["{HOST}"]\nhooks = ["reads"]\n'
            tables += f'secret = {{ file = "{folder}/{number}" }}\n'
        began = time.monotonic()
        proxy = bench.gate(tables=tables)
        with proxy.process:
            HTTPS.probe(bench, proxy)
            return time.monotonic() - began

    few, many = (statistics.median(seconds(count) for _ in range(bench.repeats)) for count in (100, 1000))
    title = "Start and first request with 1,000 credentials, against 100"
    yield Figure(title, many / few, 12, " times", f"{many * 1e3:.0f} against {few * 1e3:.0f} ms")


def domains(bench: Bench) -> Iterator[Figure]:
    """A policy of 100,000 names against one of 10."""
    names = allowlist(100_000)
    with ExitStack() as running:
        few, many = _kept(running, bench.gate()), _kept(running, bench.gate(allowed=names))
        small, large = _costs(bench, (few, HTTPS), (many, HTTPS))
    title = "100,000 allowed domains: added to a request, against 10"
    yield Figure(title, (large / small - 1) * 100, 5, "%", _micros(large, small))
    starts = []
    for _ in range(bench.repeats):
        with bench.gate(allowed=names).process as gate:
            assert isinstance(gate, Gate)
            starts.append(gate.start_seconds * 1e3)
    yield Figure("100,000 allowed domains: start to listening", statistics.median(starts), 500, " ms")


def idle(bench: Bench) -> Iterator[Figure]:
    """Resident memory with no connection, and for each connection that has gone quiet."""
    with bench.gate().process as gate:
        time.sleep(SETTLE_SECONDS)
        yield Figure("Idle: resident memory", gate.resident_kib() / 1024, 12, " MiB")
    for inspect, kind, limit in ((False, "tunnels", 16), (True, "inspected connections", 64)):
        title = f"{bench.idle_connections:,} idle {kind}: memory for each"
        yield Figure(title, _idle_kib_each(bench, inspect), limit, " KiB")


def streaming(bench: Bench) -> Iterator[Figure]:
    """Peak memory after one download, and after another of ten times the size."""
    proxy = bench.gate()
    peaks = []
    with proxy.process as gate:
        for size in (bench.transfer_bytes, bench.transfer_bytes * 10):
            load.download(bench, proxy, size)
            peaks.append(gate.peak_kib() / 1024)
    gib = bench.transfer_bytes / load.GIB
    title = f"Inspected download of {gib * 10:g} GiB: added to peak memory, against {gib:g} GiB"
    basis = f"{peaks[1]:.1f} against {peaks[0]:.1f} MiB"
    # A high-water mark can only rise, so "no more" needs an allowance for the allocator's churn.
    yield Figure(title, peaks[1] - peaks[0], 1, " MiB", basis)


def http2(bench: Bench) -> Iterator[Figure]:
    """HTTP/2 on both sides against HTTP/1.1 on both sides."""
    with ExitStack() as running:
        proxy = _kept(running, bench.gate())
        old, new = _costs(bench, (proxy, HTTPS), (proxy, HTTP2))
    yield Figure("Inspected HTTP/2 request, against HTTP/1.1", new / old, 2, "×", _micros(new, old))


def uploads(bench: Bench) -> Iterator[Figure]:
    """Uploads against downloads."""
    for inspect, kind in ((True, "Inspected"), (False, "Tunnel")):
        with ExitStack() as running:
            proxy = _kept(running, bench.gate(inspect))
            down, up = _costs(bench, (proxy, Transfer()), (proxy, Transfer(upward=True)))
        basis = f"{up * 1e3:,.0f} against {down * 1e3:,.0f} ms a GiB"
        yield Figure(f"{kind} upload, against download", up / down, 2, "×", basis)


def cores(bench: Bench) -> Iterator[Figure]:
    """How the work spreads when the gate is given every core."""
    count = len(bench.all_cores)
    with ExitStack() as running:
        one, every = _kept(running, bench.gate()), _kept(running, bench.gate(cores=bench.all_cores))
        alone, spread = _costs(bench, (one, HTTPS), (every, HTTPS))
        times = sorted(every.process.thread_seconds().values(), reverse=True)
    shares = [seconds / sum(times) for seconds in times]
    busy = sum(share >= 0.5 / count for share in shares)
    basis = f"shares {', '.join(f'{share:.0%}' for share in shares[:count])}; {_micros(spread, alone)}"
    title = f"Given {count} cores: threads that do at least half an even share"
    yield Figure(title, busy, count, "", f"{basis} on one core", at_least=True)


BUDGETS: dict[str, Callable[[Bench], Iterator[Figure]]] = {
    check.__name__: check for check in (credentials, signing, vaults, domains, idle, streaming, http2, uploads, cores)
}


def _idle_kib_each(bench: Bench, inspect: bool) -> float:
    # The time-out is raised so that the first connections are still open when the last is made.
    proxy = bench.gate(inspect, tables='[limits]\nhead_timeout = "10m"')
    context = ssl.create_default_context(cafile=proxy.ca)
    with proxy.process as gate, ExitStack() as connections:
        HTTPS.probe(bench, proxy)
        before = gate.resident_kib()
        closures = select.poll()
        for _ in range(bench.idle_connections):
            connection = context.wrap_socket(load.tunnel(proxy.port, HOST), server_hostname=HOST)
            connections.enter_context(connection)
            connection.sendall(f"GET /small HTTP/1.1\r\nHost: {HOST}\r\n\r\n".encode())
            with HTTPResponse(connection) as response:
                response.begin()
                if (response.status, response.read()) != (200, SMALL):
                    raise Failure(f"a connection got status {response.status} or the wrong body")
            closures.register(connection, select.POLLRDHUP)
        time.sleep(SETTLE_SECONDS)
        grown = gate.resident_kib() - before
        if closed := len(closures.poll(0)):
            raise Failure(f"the gate closed {closed} of the idle connections")
    return grown / bench.idle_connections


def _kept(running: ExitStack, proxy: Proxy) -> Proxy:
    running.enter_context(proxy.process)
    return proxy


def _costs(bench: Bench, *entrants: tuple[Proxy, Work]) -> list[float]:
    samples = measure(bench, {str(place): entrant for place, entrant in enumerate(entrants)})
    return [runs.cost for runs in samples.values()]


def _micros(cost: float, base: float) -> str:
    return f"{cost * 1e6:.1f} against {base * 1e6:.1f} µs"
