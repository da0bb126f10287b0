#!/bin/bash
# A tenth of the documented length, which a debug build reads in good time.
exec "$(dirname "$0")/../../tests/packaging/long-log.sh" 1000000
