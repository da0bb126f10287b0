#!/bin/bash
# Keeps the benchmark of pushes and registry metadata working.
set -euo pipefail

benches/tables.py --binary "$EGRESSGATE_BIN" --quick
