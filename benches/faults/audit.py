"""Compares the gate's log with what the clients and the servers saw."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from harness.gate import SECRET, Gate

from faults.kinds import Kind
from faults.servers import Servers, number_in


@dataclass
class Log:
    """The records, by request number."""

    records: int = 0
    last_reason: dict[int, str] = field(default_factory=dict)
    permitted: set[int] = field(default_factory=set)
    cut_short: set[int] = field(default_factory=set)
    posts: set[int] = field(default_factory=set)
    events: Counter[str] = field(default_factory=Counter)
    omitted: Counter[str | None] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)


def read(gate: Gate) -> Log:
    """Reads the log of a gate with nothing under way."""
    log = Log()
    unfinished: dict[str, int | None] = {}
    last_seq = 0
    for record in gate.records():
        log.records += 1
        log.events[record["event"]] += 1
        if record["seq"] != last_seq + 1:
            log.problems.append(f"seq goes from {last_seq} to {record['seq']}")
        last_seq = record["seq"]
        if record["event"] == "decision":
            number = number_in(f"{record['host']} {record['path']}")
            if number in log.last_reason and record["id"] not in unfinished:
                log.problems.append(f"n{number} is recorded under two ids")
            if record["decision"] == "allow":
                unfinished[record["id"]] = number
            if number is not None:
                log.last_reason[number] = record["reason"]
                log.permitted.update([number] if record["decision"] == "allow" else [])
                log.posts.update([number] if record["method"] == "POST" else [])
        elif record["event"] == "omitted":
            log.omitted[record["reason"]] += record["records"]
        elif record["event"] == "done":
            if record["id"] not in unfinished:
                log.problems.append(f"{record['id']} is done, but was not under way")
            elif (number := unfinished.pop(record["id"])) is not None and "error" in record:
                log.cut_short.add(number)
    log.problems += [f"{name} (n{number}) has no done record" for name, number in unfinished.items()]
    with gate.log.open("rb") as lines:
        log.problems += ["the secret is in the log" for line in lines if SECRET.encode() in line]
    return log


def missing_records(log: Log, plan: Sequence[Kind], seen: Sequence[str | None], servers: Servers) -> Iterator[str]:
    """Each answer, arrival, lookup or broken transfer that the log does not account for."""
    yield from log.problems
    # Beyond the gate's limit on repeated refusals, a count stands for their records.
    counted = log.omitted.copy()
    for number, kind in enumerate(plan):
        if seen[number] and number not in log.last_reason:
            counted[seen[number]] -= 1
            if counted[seen[number]] < 0:
                yield f"{name(kind, number)} was answered, but has no decision"
        if (servers.arrivals[number] or servers.lookups[number]) and number not in log.permitted:
            yield f"{name(kind, number)} reached a server with no permit in the log"
        if kind.cut_short and number not in log.cut_short:
            yield f"{name(kind, number)} failed, but its done record has no error"


def wrong_verdicts(log: Log, plan: Sequence[Kind], seen: Sequence[str | None], servers: Servers) -> Iterator[str]:
    """Each request whose fate is not the one that the policy gives it."""
    yield from servers.complaints.read_text().splitlines()
    for number, logged in log.last_reason.items():
        kind, arrivals = plan[number], servers.arrivals[number]
        if logged not in kind.verdicts or seen[number] not in (None, logged):
            yield f"{name(kind, number)} is logged as {logged}, and the client saw {seen[number]}"
        if arrivals and logged != "allowed":
            yield f"{name(kind, number)} is logged as {logged}, but reached its origin"
        if arrivals > 1 and number in log.posts:
            yield f"{name(kind, number)} is a POST, and was sent {arrivals} times"


def name(kind: Kind, number: int) -> str:
    return f"n{number} ({kind.send.__name__})"
