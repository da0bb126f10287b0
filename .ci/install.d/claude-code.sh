#!/bin/bash
# The real Claude Code, for the tests of its preset.
set -euo pipefail
tools=${EGRESSGATE_TOOLS:-$HOME/.cache/egressgate-tools}
mkdir -p "$tools/bin"
version=2.1.358

if [ "$("$tools/bin/claude" --version 2>/dev/null)" != "$version (Claude Code)" ]; then
    npm install --silent --prefix "$tools/claude-code" "@anthropic-ai/claude-code@$version"
    ln -sf "$tools/claude-code/node_modules/.bin/claude" "$tools/bin/"
fi
