#!/bin/bash
# Installs the gate in each documented way, and has each binary do its job outside the checkout.
# It installs the last commit. Debug builds in the checkout's target folder keep it short.
set -euo pipefail
cd "$(dirname "$0")/../.."
checkout=$PWD
work=$(mktemp -d)
origin=
trap 'kill $origin 2>/dev/null; rm -rf "$work"' EXIT
chmod 755 "$work"
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$checkout/target} CARGO_NET_OFFLINE=true

mkdir "$work/bin" "$work/site" "$work/home"
cat >"$work/bin/cargo" <<SH
#!/bin/sh
[ "\$1" = install ] && set -- "\$@" --debug
exec "$(command -v cargo)" "\$@" --quiet
SH
chmod +x "$work/bin/cargo"
PATH=$work/bin:$PATH

echo hello >"$work/site/index.html"
python3 -u -m http.server --bind 127.0.0.1 --directory "$work/site" 0 >"$work/origin.log" 2>&1 &
origin=$!
for _ in $(seq 300); do
    port=$(sed -n 's/^Serving HTTP on [^ ]* port \([0-9]*\).*/\1/p' "$work/origin.log")
    [ -z "$port" ] || break
    sleep 0.1
done
readonly fetch="curl -sS --noproxy '' http://localhost:$port/; curl -sSi https://unlisted.example/ | sed -n 's/^x-egressgate-reason: \([a-z_]*\).*/\1/p'"

# same WHAT GOT WANTED
same() {
    [ "$2" = "$3" ] || { printf 'FAILED: %s\nwanted: %s\ngot: %s\n' "$1" "$3" "$2" >&2; exit 1; }
    echo "ok: $1"
}

at_home() {
    (cd "$work/home" && env -i PATH=/usr/bin:/bin HOME="$work/home" "$@")
}

# does_its_job WHAT ROOT
does_its_job() {
    local output
    output=$(at_home "$2/bin/egressgate" run --preset codex --allow "localhost:$port" -- sh -c "$fetch" 2>"$work/stderr") || cat "$work/stderr"
    same "$1" "$output" $'hello\nnot_allowed'
}

git clone -q "$checkout" "$work/repository"

(cd "$work/repository" && cargo package --locked --no-verify --target-dir "$work/packed")
tar -C "$work/packed" -xf "$work"/packed/package/egressgate-*.crate
cargo install --locked --root "$work/from-crate" --path "$work"/packed/egressgate-*/
rm -r "$work/packed"
does_its_job "installed from the packaged crate" "$work/from-crate"

# Offline, cargo would not even clone from a folder.
CARGO_NET_OFFLINE=false cargo install --locked --root "$work/from-git" --git "file://$work/repository" --rev "$(git rev-parse HEAD)" egressgate
does_its_job "installed from a git URL" "$work/from-git"

# The action's steps, with what a runner would give them.
export GITHUB_ACTION_PATH=$work/repository RUNNER_TOOL_CACHE=$work/tools RUNNER_TEMP=$work/home
export GITHUB_OUTPUT=$work/output GITHUB_PATH=$work/path
output() { sed -n "s/^$1=//p" "$GITHUB_OUTPUT" | tail -1; }
for step in identify install; do
    bash "$GITHUB_ACTION_PATH/config/ci/action-install.sh" "$step"
done
same "action: it installs where it caches" "$(cat "$GITHUB_PATH")" "$(output root)/bin"

# action INPUT=VALUE...: prints the step's output and status.
action() {
    local status=0
    at_home PATH="$(cat "$GITHUB_PATH"):/usr/bin:/bin" RUNNER_TEMP="$RUNNER_TEMP" GITHUB_OUTPUT="$GITHUB_OUTPUT" \
        GITHUB_STEP_SUMMARY="$work/summary" GATE_CONFIG= GATE_PRESETS= GATE_ALLOW= GATE_FAIL_ON_DENY=false GATE_RUN="$fetch" "$@" \
        bash "$GITHUB_ACTION_PATH/config/ci/action-run.sh" >"$work/stdout" 2>"$work/stderr" || status=$?
    sed '/^::/d; /^$/d' "$work/stdout"
    echo "exit $status"
}
lists=(GATE_ALLOW=$'*.example.com,\r\n'"localhost:$port" GATE_PRESETS='codex github')
same "action: lists are split, and the policy holds" "$(action "${lists[@]}")" $'hello\nnot_allowed\nexit 0'
same "action: the log is an output" "$(grep -c '"host":"unlisted.example"' "$(output log)")" 1
same "action: the summary names the refusal" "$(grep -c -m1 unlisted.example "$work/summary")" 1
same "action: fail-on-deny fails the step" "$(action "${lists[@]}" GATE_FAIL_ON_DENY=True | tail -1)" "exit 3"
same "action: the script's failure is the step's" "$(action GATE_RUN=$'false | true\necho unreached')" "exit 1"
same "action: a mistyped switch runs nothing" "$(action GATE_FAIL_ON_DENY=yes)" "exit 2"
# shellcheck disable=SC2016 # it must stay text
for input in GATE_{ALLOW,PRESETS,CONFIG}={'$(id)','";id;"'}; do
    same "action: $input is data" "$(action "$input" GATE_RUN=true | tail -1) $(grep -c uid= "$work/stderr")" "exit 125 0"
done
