"""Many requests of every kind at once, while things break."""

import random
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from harness import Failure

from faults import audit
from faults.http1 import request
from faults.kinds import KINDS
from faults.lab import Finding, Lab, Subject, expect
from faults.servers import HOOKED, READ
from faults.workload import Weather, Workload

CLIENTS = 48
RELOAD_EVERY_SECONDS = 1
# The run is given up after this many wrong answers, or below this many requests a second.
MOST_ERRORS, LEAST_RATE = 100, 200
# The gate keeps an idle connection to an origin for 35 s at most.
SETTLE_SECONDS = 45
# The first tenth of the load warms the gate's caches. This much more may stay resident after the rest.
SLACK_MIB = 8


@dataclass(frozen=True)
class Rest:
    """What the gate holds with nothing under way."""

    descriptors: int
    resident_mib: float


class Load:
    """The requests of one run, and what their clients saw."""

    def __init__(self, lab: Lab, subject: Subject, requests: int, seed: int) -> None:
        self.lab, self.subject, self.seed = lab, subject, seed
        self.plan = random.Random(seed).choices(KINDS, [kind.weight for kind in KINDS], k=requests)
        self.seen: list[str | None] = [None] * requests
        self.errors: list[str] = []
        self.weather = Weather()
        self.seconds = 0.0

    def send(self, numbers: range) -> None:
        """Makes those requests, and reloads the policy until they are over."""
        began, queue, is_over = time.monotonic(), iter(numbers), threading.Event()
        deadline = began + 60 + len(numbers) / LEAST_RATE
        with ThreadPoolExecutor(CLIENTS + 1) as threads:
            reloader = threads.submit(self._keep_reloading, is_over)
            clients = [threads.submit(self._work, queue, f"{numbers}{n}", deadline, is_over) for n in range(CLIENTS)]
            try:
                for client in clients:
                    client.result()
            finally:
                is_over.set()
            reloader.result()
        self.seconds += time.monotonic() - began

    def _work(self, queue: Iterator[int], name: str, deadline: float, is_over: threading.Event) -> None:
        client = Workload(self.subject, self.weather, f"{self.seed}{name}")
        for number in queue:
            if len(self.errors) >= MOST_ERRORS or time.monotonic() > deadline or is_over.is_set():
                raise Failure(f"given up at request {number:,}, with {_count(self.errors)} wrong answers")
            if number % 100_000 == 0:
                print(f"{time.strftime('%T')} request {number:,}", file=sys.stderr)
            try:
                self.seen[number] = self.plan[number].send(client, f"n{number}")
            except (Failure, OSError) as error:
                self.errors.append(f"{audit.name(self.plan[number], number)}: {error!r}")
                client.close()
        client.close()

    def _keep_reloading(self, is_over: threading.Event) -> None:
        """Flips one host's verdict. Every third policy is half written, and must change nothing."""
        gate, weather = self.subject.gate, self.weather
        while not is_over.wait(RELOAD_EVERY_SECONDS):
            policy, is_whole = (self.lab.policy(not weather.flip_is_allowed), weather.reloads.begun % 3 < 2)
            with weather.reloads.under_way():
                gate.config.write_text(policy if is_whole else policy[: policy.index("tunnel_domains") + 6])
                if gate.reload() != is_whole:
                    self.errors.append(f"the reload of a {'good' if is_whole else 'broken'} policy went wrong")
                weather.flip_is_allowed ^= is_whole


def run(lab: Lab, requests: int, seed: int) -> Iterator[Finding]:
    with lab.subject() as subject:
        load = Load(lab, subject, requests, seed)
        fresh = _at_rest(subject, None)
        load.send(range(requests // 10))
        warm = _at_rest(subject, fresh)
        load.send(range(requests // 10, requests))
        last = _at_rest(subject, fresh)
        peak = subject.gate.peak_kib() / 1024
        # A reload makes the gate write its counts of omitted refusals, which takes up to 50 ms.
        subject.gate.reload()
        time.sleep(0.5)
        log = audit.read(subject.gate)
    groups = ", ".join(f"{n:,} {group}" for group, n in Counter(kind.group for kind in load.plan).most_common())
    yield Finding(f"{requests:,} mixed requests", f"{groups}; {CLIENTS} clients, {load.seconds:.0f} s")
    reloads = load.weather.reloads.ended
    yield Finding("Reloads, a third of them broken", f"{reloads}", log.events["reload"] == reloads + 1)
    evidence = (log, load.plan, load.seen, lab.servers)
    for title, problems in (
        ("Wrong or missing answers", load.errors),
        ("Wrong verdicts", list(audit.wrong_verdicts(*evidence))),
        (f"Missing records, among {log.records:,}", list(audit.missing_records(*evidence))),
    ):
        sys.stderr.writelines(f"{problem}\n" for problem in problems[:MOST_ERRORS])
        yield Finding(title, _count(problems), not problems)
    # A panic would have made `lab.subject` raise.
    yield Finding("Panics", "0")
    descriptors = f"{fresh.descriptors} before, {last.descriptors} after"
    yield Finding("Descriptors at rest", descriptors, last.descriptors <= fresh.descriptors)
    memory = f"{fresh.resident_mib:.1f} MiB before, {warm.resident_mib:.1f} after the first tenth, "
    memory += f"{last.resident_mib:.1f} after all; peak {peak:.1f}"
    yield Finding("Memory at rest", memory, last.resident_mib <= warm.resident_mib + SLACK_MIB)


def _at_rest(subject: Subject, baseline: Rest | None) -> Rest:
    # With both hook programs running, so that their pipes are counted every time.
    for host in (HOOKED, READ):
        with subject.https(host) as connection:
            expect(connection.ask(request("GET", "/deny/", host)), 403)
    deadline = time.monotonic() + SETTLE_SECONDS
    while baseline and subject.gate.descriptors() > baseline.descriptors and time.monotonic() < deadline:
        time.sleep(0.5)
    time.sleep(3)
    return Rest(subject.gate.descriptors(), subject.gate.resident_kib() / 1024)


def _count(problems: Sequence[str]) -> str:
    return f"{len(problems)} (the first: {problems[0]})" if problems else "0"
