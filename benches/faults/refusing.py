"""Gives each bad input a gate of its own, which must refuse it quickly and then serve a good client."""

import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from harness import Failure

from faults import floods, limits
from faults.lab import MAX_MEMORY_MIB, MEMORY_CAP_MIB, Finding, Lab, Subject

QUICK_SECONDS = 5

# What the gate did, and the seconds that it took. Then the same, with its peak memory in MiB.
Timed = tuple[str, float]
Outcome = tuple[str, float, float]


def run_floods(lab: Lab) -> Iterator[Finding]:
    for name in floods.PACKERS:
        floods.bomb(name)
    yield from _each(lab, floods.CASES)
    for title, case in floods.ENDURED.items():
        yield _judge(title, partial(_on_new_gate, lab, _timed(case), refuses=False), float("inf"))


def run_limits(lab: Lab) -> Iterator[Finding]:
    yield from _each(lab, limits.CASES)
    asking = 'approval_policy = "on-request"'
    yield _judge("1,000 requests that need approval", partial(_on_new_gate, lab, _timed(limits.questions), asking))
    # The connections that fill the gate must outlast the rest.
    patient = 'limits.head_timeout = "30m"'
    title = "100,000 connections (the time is the slowest refusal's)"
    yield _judge(title, partial(_on_new_gate, lab, limits.connections, patient))
    for title, text in limits.POLICIES.items():
        yield _judge(title, partial(limits.refused_policy, lab, text()))


def _each(lab: Lab, cases: Mapping[str, Callable[[Subject], str]]) -> Iterator[Finding]:
    return (_judge(title, partial(_on_new_gate, lab, _timed(case))) for title, case in cases.items())


def _timed(case: Callable[[Subject], str]) -> Callable[[Subject], Timed]:
    def run(subject: Subject) -> Timed:
        began = time.monotonic()
        return case(subject), time.monotonic() - began

    return run


def _on_new_gate(lab: Lab, case: Callable[[Subject], Timed], settings: str = "", refuses: bool = True) -> Outcome:
    with lab.subject(settings) as subject:
        result, seconds = case(subject)
        subject.good_request()
        if refuses and not any(record.get("decision") == "deny" for record in subject.gate.records()):
            raise Failure(f"{result}, but the log has no refusal")
        if (peak := subject.gate.peak_kib() / 1024) > MAX_MEMORY_MIB:
            raise Failure(f"{result}, but the gate took {peak:.0f} MiB")
        return result, seconds, peak


def _judge(title: str, attempt: Callable[[], Outcome], most_seconds: float = QUICK_SECONDS) -> Finding:
    try:
        result, seconds, mib = attempt()
    except (Failure, OSError) as failure:
        return Finding(title, str(failure), passed=False)
    return Finding(
        title, f"{result}; {seconds:.2f} s, {mib:.0f} MiB", seconds <= most_seconds and mib <= MEMORY_CAP_MIB
    )
