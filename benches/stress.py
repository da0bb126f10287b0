#!/usr/bin/env python3
"""Puts the gate under load, faults and bad input, and prints what it did as Markdown.

Exits 1 if any check fails.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator

from faults import crowd, mixed, recycling, refusing, servers, stalled
from faults.lab import Finding, Lab
from harness import Failure, machine, markdown
from harness.gate import add_common_arguments, require

PARTS: dict[str, Callable[[Lab, argparse.Namespace], Iterator[Finding]]] = {
    "mixed": lambda lab, options: mixed.run(lab, options.requests, options.seed),
    "crowd": lambda lab, options: crowd.run(lab, options.connections),
    "stalled": lambda lab, options: stalled.run(lab, options.transfers),
    "recycling": lambda lab, options: recycling.run(lab, options.posts),
    "floods": lambda lab, _: refusing.run_floods(lab),
    "limits": lambda lab, _: refusing.run_limits(lab),
}


def main() -> int:
    options = parse_arguments()
    require(options.binary, "nginx", "curl", "openssl", "gzip", "brotli", "zstd", "time")
    findings: list[Finding] = []
    with machine.isolated({}, options.keep) as folder, servers.serve(folder, options.requests) as served:
        lab = Lab(options.binary, folder, served)
        for name in options.only or PARTS:
            print(f"{time.strftime('%T')} running {name}", file=sys.stderr)
            try:
                findings.extend(PARTS[name](lab, options))
            except (Failure, OSError) as failure:
                findings.append(Finding(name, str(failure), passed=False))
    lines = [[finding.title, finding.result, "passed" if finding.passed else "FAILED"] for finding in findings]
    print(f"{machine.hardware()}.\n\n{markdown.table(['Check', 'Result', ''], lines)}", end="")
    return 0 if all(finding.passed for finding in findings) else 1


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_common_arguments(parser)
    parser.add_argument("--only", nargs="+", choices=PARTS, help="run just these parts")
    parser.add_argument("--requests", type=int, default=1_000_000, help="in the mixed load (default: %(default)s)")
    parser.add_argument("--connections", type=int, default=5000, help="in the crowd (default: %(default)s)")
    parser.add_argument("--transfers", type=int, default=10_000, help="that stall, of each kind (default: %(default)s)")
    parser.add_argument("--posts", type=int, default=20_000, help="to the recycling origin (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=1, help="picks the mixed requests (default: %(default)s)")
    options = parser.parse_args()
    if min(options.requests, options.connections, options.transfers, options.posts) <= 0:
        parser.error("counts must be above zero")
    return options


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Failure as error:
        sys.exit(f"stress.py: {error}")
