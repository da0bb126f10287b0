#!/usr/bin/env python3
"""Measures the gate's CPU time and memory beside other proxies, and prints Markdown.

Exits 1 if the gate failed a request. A missed target is shown in the tables.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from comparison import origin, table
from comparison.budgets import BUDGETS
from comparison.proxies import PEERS, Bench, Peer
from comparison.rows import ROWS
from harness import Failure, machine, markdown
from harness.gate import add_common_arguments, require

INSTALL = "benches/install-peers.sh installs it"
# Each flag's full value, quick value and meaning.
SIZES: dict[str, tuple[float, float, str]] = {
    "repeats": (3, 1, "runs behind each median"),
    "seconds": (2.0, 0.5, "length of a run of requests"),
    "mib": (1024, 64, "size of a transfer"),
    "connections": (5000, 500, "idle connections to hold"),
}


def main() -> int:
    arguments = parse_arguments()
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        raise Failure("two cores are needed: one for the proxy, one for the origin and the load")
    require(arguments.binary, "nginx", "hey", "h2load", "curl", "openssl")
    os.sched_setaffinity(0, cores[:1])
    with (
        machine.isolated(origin.ADDRESSES, arguments.keep) as folder,
        # Squid's shared memory would outlive it, and clash with any other Squid's.
        machine.memory_folder(Path("/dev/shm")),
        origin.serve(folder) as served,
    ):
        bench = Bench(
            binary=arguments.binary,
            baseline=arguments.baseline and arguments.baseline.resolve(),
            folder=folder,
            origin=served,
            proxy_core=cores[-1],
            all_cores=cores,
            repeats=arguments.repeats,
            seconds=arguments.seconds,
            transfer_bytes=arguments.mib * 2**20,
            idle_connections=arguments.connections,
            attach=arguments.attach,
        )
        peers = [PEERS[name] for name in arguments.peers]
        print(f"{machine.hardware()}. Medians of {bench.repeats}.\n")
        passed = run_rows(bench, [name for name in arguments.rows if name in ROWS], peers)
        passed &= run_budgets(bench, [name for name in arguments.rows if name in BUDGETS])
    return 0 if passed else 1


def run_rows(bench: Bench, names: Sequence[str], wanted: Sequence[Peer]) -> bool:
    """Prints the comparison with the peers, and says whether the gate served every request."""
    if not names:
        return True
    peers = [peer for peer in wanted if peer.program]
    outcomes = []
    for name in names:
        progress(name)
        outcomes.append(table.compare(bench, ROWS[name], peers))
    print(table.summary(outcomes, peers), table.details(outcomes), sep="\n")
    notes = [f"{peer.title} is missing: {INSTALL}." for peer in wanted if not peer.program]
    if peers:
        notes.append(f"Peers: {', '.join(f'{peer.title} {peer.version()}' for peer in peers)}.")
    notes += [
        f"{name} failed at {outcome.row.title!r}: {runs.failure}"
        for outcome in outcomes
        for name, runs in outcome.proxies.items()
        if runs.failure
    ]
    print(*notes, sep="\n\n", end="\n\n", flush=True)
    return not any(outcome.proxies[table.GATE].failure for outcome in outcomes)


def run_budgets(bench: Bench, names: Sequence[str]) -> bool:
    """Prints the gate's own budgets, and says whether each could be measured."""
    lines, passed = [], True
    for name in names:
        progress(name)
        try:
            for figure in BUDGETS[name](bench):
                lines.append(figure.cells())
        except (Failure, OSError) as failure:
            lines.append([name, "failed", str(failure), ""])
            passed = False
    if lines:
        print(markdown.table(["The gate alone", "Measured", "From", "Target"], lines))
    return passed


def progress(name: str) -> None:
    print(f"{time.strftime('%T')} measuring {name}", file=sys.stderr)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_common_arguments(parser)
    for flag, known in (("--rows", [*ROWS, *BUDGETS]), ("--peers", list(PEERS))):
        help_text = f"comma-separated, or none (default: {', '.join(known)})"
        parser.add_argument(flag, type=some_of(known), default=known, help=help_text)
    parser.add_argument("--baseline", type=Path, metavar="FILE", help="an earlier build, to measure beside this one")
    parser.add_argument("--quick", action="store_true", help="one short run of everything")
    for name, (full, quick, meaning) in SIZES.items():
        help_text = f"{meaning} (default: {full}, or {quick} with --quick)"
        parser.add_argument(f"--{name}", type=type(full), help=help_text)
    parser.add_argument(
        "--attach", metavar="COMMAND", help="a profiler for each of the gate's runs, such as 'perf record -g -p {pid}'"
    )
    arguments = parser.parse_args()
    for name, (full, quick, _) in SIZES.items():
        if getattr(arguments, name) is None:
            setattr(arguments, name, quick if arguments.quick else full)
        if getattr(arguments, name) <= 0:
            parser.error(f"--{name} must be above zero")
    return arguments


def some_of(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = [] if text == "none" else text.split(",")
        if unknown := set(names) - set(known):
            raise argparse.ArgumentTypeError(f"{min(unknown)} is not one of {', '.join(known)}")
        return names

    return parse


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Failure as error:
        sys.exit(f"compare.py: {error}")
