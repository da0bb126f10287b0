#!/bin/bash
# For the tests of the log: a FUSE file system to hang, and OpenTelemetry's own protobuf schema.
set -euo pipefail
tools=${EGRESSGATE_TOOLS:-$HOME/.cache/egressgate-tools}
mkdir -p "$tools/bin"

if ! command -v bindfs >/dev/null; then
    as_root=()
    ((EUID == 0)) || as_root=(sudo)
    apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600)
    "${apt[@]}" update
    "${apt[@]}" install -y --no-install-recommends bindfs >/dev/null
fi

if [ ! -x "$tools/bin/otlp-python" ]; then
    python3 -m venv "$tools/otlp"
    "$tools/otlp/bin/pip" install -q --disable-pip-version-check opentelemetry-proto==1.46.2 protobuf==7.37.1
    # A link to a venv's python would leave the venv.
    printf '#!/bin/sh\nexec "%s" "$@"\n' "$tools/otlp/bin/python" | install -m 755 /dev/stdin "$tools/bin/otlp-python"
fi
