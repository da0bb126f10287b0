"""A good client among transfers that never move, on a gate with the default `max_memory`."""

import resource
import select
import socket
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial

from harness import Failure, cgroup

from faults.http1 import Connection, request
from faults.http2 import Type, frame
from faults.lab import MAX_MEMORY_MIB, Finding, Lab, Subject
from faults.servers import BULK, BULK_MIB, BULK_TUNNEL, H2, OPEN

ONE_CLIENT_MIB = 128
STREAMS = 250
MOST_SLOWDOWN = 3
SAMPLES = 200
DESCRIPTORS = 1024
QUICK_SECONDS = 2


@dataclass(frozen=True)
class Kind:
    """Opens a connection with `transfers` stalled transfers on it."""

    title: str
    stall: Callable[[Subject], Connection]
    transfers: int = 1


def _download(connection: Connection, target: str, host: str, reads_first: int = 0) -> Connection:
    # Only to spare the machine: these buffers are the client's.
    connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 << 10)
    connection.send(request("GET", target, host))
    if (status := connection.read_head()[0][1]) != "200":
        connection.close()
        raise Failure(f"status {status}")
    connection.read(reads_first)
    return connection


def _tunnelled(subject: Subject) -> Connection:
    return _download(subject.plain().connect(BULK_TUNNEL, 80), "/bulk", BULK_TUNNEL)


def _streams(host: str, subject: Subject) -> Connection:
    session = subject.http2(host)
    # Wide windows, and a socket that is never read.
    windows = frame(Type.SETTINGS, 0, 0, b"\0\4" + (2**24).to_bytes(4))
    windows += frame(Type.WINDOW_UPDATE, 0, 0, (2**30).to_bytes(4))
    session.connection.send(windows + b"".join(session.open("/bulk") for _ in range(STREAMS)))
    time.sleep(0.2)
    return session.connection


def _upload(subject: Subject) -> Connection:
    connection = subject.plain()
    connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 256 << 10)
    connection.send(request("POST", f"http://{BULK}/unread", BULK, f"Content-Length: {2**30}"))
    connection.socket.send(bytes(512 << 10), socket.MSG_DONTWAIT)
    return connection


KINDS = [
    Kind("HTTP downloads", lambda subject: _download(subject.plain(), f"http://{BULK}/bulk", BULK)),
    Kind("HTTPS downloads", lambda subject: _download(subject.https(BULK), "/bulk", BULK)),
    Kind("HTTPS downloads, after 1 MiB", lambda subject: _download(subject.https(BULK), "/bulk", BULK, 2**20)),
    Kind("HTTP/2 streams from an HTTP/2 origin", partial(_streams, H2), STREAMS),
    Kind("HTTP/2 streams from an HTTP/1.1 origin", partial(_streams, BULK), STREAMS),
    Kind("tunnels", _tunnelled),
    Kind("uploads", _upload),
]


def run(lab: Lab, transfers: int) -> Iterator[Finding]:
    checks = {f"{transfers:,} stalled {kind.title}": partial(_among, lab, kind, transfers) for kind in KINDS}
    checks[f"One HTTP/2 client leaves {STREAMS} downloads unread"] = partial(_one_client, lab)
    checks[f"One client wants more than {DESCRIPTORS:,} descriptors"] = partial(_descriptors, lab)
    for title, check in checks.items():
        try:
            yield Finding(title, *check())
        except (Failure, OSError) as failure:
            yield Finding(title, str(failure), passed=False)


def _among(lab: Lab, kind: Kind, transfers: int) -> tuple[str, bool]:
    with cgroup.memory_limit(MAX_MEMORY_MIB) as confine, lab.subject() as subject, ExitStack() as held:
        is_limited = confine(subject.gate.pid)
        alone, fast_alone = _median(subject), _fast_download(subject)
        refused = _stall(subject, kind, transfers, held)
        time.sleep(2)
        queued = subject.gate.socket_bytes() / 2**20
        among, fast_among = _median(subject), _fast_download(subject)
        peak = subject.gate.peak_kib() / 1024
        records = list(subject.gate.records())
    closed = sum("at a limit" in record.get("error", "") for record in records)
    refused = max(refused, sum(record.get("reason") == "overloaded" for record in records))
    result = f"peak {peak:.0f} MiB{' in a cgroup' * is_limited}, and {queued:.0f} in sockets; "
    result += f"{closed:,} closed, {refused:,} refused; "
    result += f"a good client's median {among * 1e3:.1f} ms ({alone * 1e3:.1f} alone); "
    result += f"a download {fast_among:.0f} MiB/s ({fast_alone:.0f} alone)"
    return result, peak <= MAX_MEMORY_MIB and max(among / alone, fast_alone / fast_among) <= MOST_SLOWDOWN


def _stall(subject: Subject, kind: Kind, transfers: int, held: ExitStack) -> int:
    """Opens the transfers, and says how many were refused."""
    refused, by_descriptor, resets = 0, {}, held.enter_context(select.epoll())
    for _ in range(max(1, transfers // kind.transfers)):
        try:
            connection = held.enter_context(kind.stall(subject))
            by_descriptor[connection.socket.fileno()] = connection
            resets.register(connection.socket, select.EPOLLHUP)
        except (Failure, OSError):
            refused += kind.transfers
        # A client's socket keeps its unread bytes after a reset. Thousands of those would use up the
        # machine's TCP memory, and slow every connection, with or without a gate.
        for descriptor, _ in resets.poll(0):
            by_descriptor.pop(descriptor).close()
    return refused


def _one_client(lab: Lab) -> tuple[str, bool]:
    peaks = []
    for host in (H2, BULK):
        with lab.subject() as subject, _streams(host, subject):
            time.sleep(5)
            peaks.append(subject.gate.peak_kib() / 1024)
    return f"peak {peaks[0]:.0f} MiB from an HTTP/2 origin, {peaks[1]:.0f} from HTTP/1.1", max(peaks) < ONE_CLIENT_MIB


def _descriptors(lab: Lab) -> tuple[str, bool]:
    with lab.subject() as subject, ExitStack() as held:
        resource.prlimit(subject.gate.pid, resource.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS))
        subject.gate.reload()
        for _ in range(2 * DESCRIPTORS):
            with suppress(OSError):
                held.enter_context(subject.plain()).send(request("GET", f"http://{BULK}/unread", BULK))
        began = time.monotonic()
        with subject.plain() as connection:
            status = connection.ask(request("GET", f"http://{OPEN}/small", OPEN)).status
        seconds, is_answering = time.monotonic() - began, subject.gate.reload()
        result = f"{subject.gate.descriptors()} open; the next request got {status} in {seconds:.2f} s; "
    result += f"the control socket {'answered' if is_answering else 'did not answer'}"
    return result, status in (200, 503) and seconds < QUICK_SECONDS and is_answering


def _median(subject: Subject) -> float:
    return statistics.median(subject.good_request() for _ in range(SAMPLES))


def _fast_download(subject: Subject) -> float:
    """In MiB a second."""
    command = ["curl", "-qsf", "--http1.1", "--noproxy", "", "-x", f"127.0.0.1:{subject.gate.port}", "-o", "/dev/null"]
    command += ["--cacert", str(subject.gate.ca), f"https://{BULK}/bulk"]
    began = time.monotonic()
    if code := subprocess.run([*command, "--max-time", "60"], check=False).returncode:
        raise Failure(f"a fast download failed with curl's code {code}")
    return BULK_MIB / (time.monotonic() - began)
