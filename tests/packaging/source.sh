#!/bin/bash
# Installs the last commit from source in each documented way, and has each binary do its job outside the checkout.
# Debug builds in the checkout's target folder keep it short.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}

mkdir -p "$work/bin" "$work/home/project"
cat >"$work/bin/cargo" <<SH
#!/bin/sh
[ "\$1" = install ] && set -- "\$@" --debug
exec "$(command -v cargo)" "\$@" --quiet
SH
chmod +x "$work/bin/cargo"
PATH=$work/bin:$PATH

# expect WHAT PATTERN COMMAND...: runs the command in a new home.
expect() {
    local output
    output=$(env -i --chdir "$work/home/project" PATH=/usr/bin:/bin HOME="$work/home" "${@:3}" 2>&1) || true
    grep -Eq -- "$2" <<<"$output" || { printf 'FAILED: %s\nwanted: %s\ngot: %s\n' "$1" "$2" "$output" >&2 && exit 1; }
    echo "ok: $1"
}

# check WHAT ROOT
check() {
    expect "$1: it inspects and refuses" 'x-egressgate-reason: not_allowed' "$2/bin/egressgate" run -- curl -sSi https://unlisted.example/
    # Making a CA needs random numbers. The debugger would stop at the slow source of them.
    expect "$1: it does not wait for CPU jitter" 'exited normally' gdb -batch -ex 'set language c' \
        -ex 'rbreak ^aws_lc_.*_jent_read_entropy$' -ex run --args "$2/bin/egressgate" ca --rotate
}

git clone -q . "$work/repository"
cd "$work"
(cd repository && cargo package --locked --no-verify --target-dir "$work/packed")
tar -xf packed/package/egressgate-*.crate

# The action compiles with `cargo install --path`, so one build tests it and the crate's list of files.
GITHUB_ACTION_PATH=$(echo "$work"/egressgate-*) GATE_ROOT=$work/from-crate GITHUB_PATH=$work/path \
    bash repository/config/ci/action-install.sh install
check "the packaged crate" "$work/from-crate"

cargo install --locked --root from-git --git "file://$work/repository" --rev "$(git -C repository rev-parse HEAD)" egressgate
check "a git URL" "$work/from-git"
