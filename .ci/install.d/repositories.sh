#!/bin/bash
# gh and git-lfs, for the tests of repositories in tests/clients.
set -euo pipefail
tools=${EGRESSGATE_TOOLS:-$HOME/.cache/egressgate-tools}

if [[ ! -x $tools/forge-clients/bin/git-lfs ]]; then
    micromamba create -q -y -p "$tools/forge-clients" -c conda-forge gh=2.102.0 git-lfs=3.7.1
fi
