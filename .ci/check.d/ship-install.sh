#!/bin/bash
exec "$(dirname "$0")/../../tests/packaging/install.sh"
