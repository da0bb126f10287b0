#!/bin/bash
# Maven 3.9, whose transport differs from that of Debian's 3.8. It runs on the JDK of clients.sh.
set -euo pipefail
tools=${EGRESSGATE_TOOLS:-$HOME/.cache/egressgate-tools}

if [[ ! -x $tools/maven/bin/mvn ]]; then
    micromamba create -q -y -p "$tools/maven" -c conda-forge --no-deps maven=3.9.16
fi
mkdir -p "$tools/bin"
ln -sf "$tools/maven/bin/mvn" "$tools/bin/mvn3.9"
