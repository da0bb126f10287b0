#!/bin/bash
# Checks automatic review against a real OpenAI-compatible server: llama.cpp with a tiny model.
# It checks the protocol. A model of this size cannot judge, so either verdict passes.
# Needs micromamba, curl and jq, and downloads about 1 GB the first time.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
gate=${EGRESSGATE_BIN:-egressgate}
cache=${EGRESSGATE_TOOLS:-$HOME/.cache/egressgate-tools}/reviewer

if [ ! -x "$cache/llama/bin/llama-server" ]; then
    micromamba create -q -y -p "$cache/llama" -c conda-forge 'llama.cpp=9222=cpu*'
fi
if [ ! -f "$cache/model.gguf" ]; then
    python3 -m venv "$cache/python"
    "$cache/python/bin/pip" install -q --disable-pip-version-check \
        gguf==0.19.0 huggingface_hub==2.8.0 safetensors==0.8.0
    "$cache/python/bin/python" "$here/to_gguf.py" HuggingFaceTB/SmolLM2-135M-Instruct "$cache/draft.gguf"
    mv "$cache/draft.gguf" "$cache/model.gguf"
fi

work=$(mktemp -d)
trap 'jobs -p | xargs -r kill; wait; rm -rf "$work"' EXIT
cd "$work"
export XDG_STATE_HOME=$work/state XDG_CONFIG_HOME=$work/config LLAMA_API_KEY=a-key-for-this-check-only

free_port() { python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'; }
await() { curl -fs --noproxy '*' -o /dev/null --retry 120 --retry-delay 1 --retry-all-errors "$1"; }
# Prints the status that a request through the gate gets.
through_gate() { curl -s --noproxy '' -x "$proxy" -o /dev/null -w '%{http_code}' "$@" "$origin"; }
fail() { echo "FAILED: $1"; cat log.jsonl gate.txt; exit 1; }

port=$(free_port)
"$cache/llama/bin/llama-server" -m "$cache/model.gguf" --port "$port" -c 4096 -np 1 --temp 0 \
    --repeat-penalty 1.3 -n 400 >llama.txt 2>&1 &
llama=$!
await "http://127.0.0.1:$port/health"
origin_port=$(free_port)
origin=http://127.0.0.1:$origin_port/
mkdir site
python3 -m http.server -b 127.0.0.1 -d site "$origin_port" >/dev/null 2>&1 &
await "$origin"

cat >policy.toml <<POLICY
approval_policy = "on-request"
approvals_reviewer = "auto_review"
network.allowed_networks = ["127.0.0.1"]
limits.approval_timeout = "10m"

[auto_review]
url = "http://127.0.0.1:$port"
model = "smollm2"
api_key = { env = "LLAMA_API_KEY" }
timeout = "5m"
POLICY
proxy=127.0.0.1:$(free_port)
"$gate" serve --config policy.toml --listen "$proxy" --log log.jsonl --task "Read the docs" 2>gate.txt &
for _ in $(seq 100); do "$gate" health >/dev/null 2>&1 && break; sleep 0.2; done

status=$(through_gate)
review=$(jq -c 'select(.latency_ms) | {outcome, reason, latency_ms}' log.jsonl)
echo "review: $review; the client got $status"
case $(jq -r .outcome <<<"$review"):$status in
approved:200 | denied:403) ;;
*) fail "the server's answer was not understood" ;;
esac

kill "$llama"
wait "$llama" || true
for _ in 1 2 3 4; do
    [ "$(through_gate -I)" = 503 ] || fail "an outage is not a 503"
done
"$gate" status --json | jq -e '.reviewer_outage and (.circuit_open | not)' >/dev/null ||
    fail "the outage is not reported, or opened the circuit"
echo "outage: $("$gate" status --json | jq .reviewer_outage)"
