#!/bin/bash
exec "$(dirname "$0")/../../tests/packaging/source.sh"
