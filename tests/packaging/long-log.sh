#!/bin/bash
# Streams a log of LINES lines (default: ten million) into `report`, and checks its totals and peak memory.
# It is the worst case: every host is new, and a third of the requests never end.
set -euo pipefail
gate=${EGRESSGATE_BIN:-egressgate}
rounds=$((${1:-10000000} / 5))

awk -v rounds="$rounds" 'BEGIN {
    common = "{\"v\":1,\"time\":\"2026-01-01T%02d:%02d:00Z\",\"session\":\"s\",\"id\":\"%s%d\","
    decision = common "\"event\":\"decision\",\"decision\":\"%s\",\"reason\":\"%s\",\"host\":\"h%d.example\",\"port\":443,\"method\":\"GET\",\"path\":\"/\"}\n"
    for (n = 0; n < rounds; n++) {
        minute = int(n * 1440 / rounds); h = int(minute / 60); m = minute % 60
        printf decision, h, m, "a", n, "allow", "allowed", n
        printf common "\"event\":\"done\",\"status\":200,\"bytes_up\":3,\"bytes_down\":5}\n", h, m, "a", n
        printf decision, h, m, "b", n, "allow", "allowed", n
        printf decision, h, m, "c", n, "deny", "not_allowed", n
        print "{\"v\":1,\"event\":\"deci"
    }
}' | python3 -c '
import json, resource, subprocess, sys
gate, rounds = sys.argv[1], int(sys.argv[2])
report = json.loads(subprocess.run([gate, "report", "--format", "json", "-"], stdout=subprocess.PIPE, check=True).stdout)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(f"{5 * rounds} lines: {usage.ru_maxrss >> 10} MiB at the peak, {usage.ru_utime + usage.ru_stime:.1f} s of CPU")
totals = [report[key] for key in ("allowed", "refused", "bytes_up", "skipped_lines")]
assert totals == [2 * rounds, rounds, 3 * rounds, rounds], totals
assert usage.ru_maxrss < 200 << 10, "the memory is not bounded"
' "$gate" "$rounds"
