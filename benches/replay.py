#!/usr/bin/env python3
"""Streams a long log into `check --log`, and checks its counts and its peak memory.

It is the worst case: every host is new, every request is lost, and half of them never end.
"""

import argparse
import json
import resource
import subprocess
import sys
from pathlib import Path

MAX_MIB = 100
DECISION = (
    '{{"v":1,"event":"decision","id":"{0}","decision":"allow","reason":"allowed","protocol":"https",'
    '"host":"{0}.example","port":443,"method":"GET","path":"/"}}\n'
)
DONE = '{{"v":1,"event":"done","id":"{0}","status":200}}\n'


def main() -> None:
    """Prints the peak memory and the CPU time."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default=Path(__file__).resolve().parents[1] / "target/release/egressgate")
    parser.add_argument("--lines", type=int, default=10_000_000)
    args = parser.parse_args()
    rounds = args.lines // 3
    command = [args.binary, "check", "--config", "/dev/null", "--json", "--log", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as check:
        assert check.stdin
        for n in range(rounds):
            check.stdin.write(DECISION.format(f"a{n}") + DECISION.format(f"b{n}") + DONE.format(f"a{n}"))
        lost = json.loads(check.communicate()[0])["replay"]["lost"]
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak = usage.ru_maxrss >> 10
    print(f"{3 * rounds} lines: {peak} MiB at the peak, {usage.ru_utime + usage.ru_stime:.1f} s of CPU")
    if lost != 2 * rounds or peak > MAX_MIB:
        sys.exit(f"expected {2 * rounds} lost requests in {MAX_MIB} MiB, and got {lost}")


if __name__ == "__main__":
    main()
