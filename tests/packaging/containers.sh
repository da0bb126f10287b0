#!/bin/bash
# Builds the Dockerfile, then runs the Compose file and the Kubernetes pods with podman.
# Needs root and .ci/install.d/ship.sh. With an argument, that binary is packed instead of a fresh build.
set -euo pipefail

# In namespaces of its own, the test has no route to anything but its containers, and leaves nothing behind.
if [ "$$" != 1 ]; then
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    WORK=$work unshare --net --mount --pid --fork --mount-proc --kill-child bash "$0" "$@"
    exit
fi
cd "$(dirname "$0")/../.."
tools=${EGRESSGATE_TOOLS:-$HOME/.cache/egressgate-tools}
work=${WORK:?}
chmod 755 "$work"
for folder in /run /dev/shm /var/lib/containers; do
    mkdir -p "$folder"
    mount -t tmpfs -o size=12G tmpfs "$folder"
done
ip link set lo up

export CONTAINERS_CONF=$work/containers.conf DOCKER_HOST=unix://$work/podman.sock
cat >"$CONTAINERS_CONF" <<'CONF'
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=1024:1024"]
log_driver = "k8s-file"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
[network]
network_backend = "netavark"
network_config_dir = "/run/podman-networks"
CONF
trap 'podman rm --all --force --time 0 >/dev/null 2>&1 || true' EXIT

readonly base=localhost/debian-base image=localhost/egressgate:0.1.0 origin=10.99.0.10 secret=the-real-api-token-0123456789
passed=0

# expect WHAT PATTERN COMMAND...: the command's output, whatever its status, must hold the pattern.
expect() {
    local what=$1 pattern=$2 output
    shift 2
    output=$(timeout 120 "$@" 2>&1 </dev/null) || true
    if ! grep -Eq -- "$pattern" <<<"$output"; then
        printf 'FAILED: %s\nwanted: %s\ngot: %s\n' "$what" "$pattern" "$output" >&2
        exit 1
    fi
    echo "ok: $what"
    passed=$((passed + 1))
}

await() {
    for _ in $(seq 300); do
        "$@" >"$work/await" 2>&1 && return
        sleep 0.2
    done
    echo "FAILED: timed out: $*" >&2
    cat "$work/await" >&2
    podman ps --all --quiet | xargs -n1 podman logs --tail 20 >&2
    exit 1
}

build_image() {
    podman import --quiet --change ENV=PATH=/rust/bin:/usr/sbin:/usr/bin --change ENV=CARGO_HOME=/cargo \
        --change ENV=CARGO_NET_OFFLINE=true "$tools/debian-base.tar" "$base" >/dev/null
    local source=(--volume "$(rustc --print sysroot):/rust:ro" --volume "${CARGO_HOME:-$HOME/.cargo}/registry:/cargo/registry")
    if [ $# -gt 0 ]; then
        mkdir "$work/prebuilt"
        strip -o "$work/prebuilt/egressgate" "$1"
        source=(--build-context "build=$work/prebuilt")
    fi
    podman build --format docker --network host --pull=never --build-arg "BUILD_IMAGE=$base" --build-arg LTO=off \
        "${source[@]}" --tag "$image" . >"$work/build.log" 2>&1 || { tail -40 "$work/build.log"; exit 1; }

    local size
    size=$(podman image inspect --format '{{.Size}}' "$image")
    echo "image size: $size bytes"
    # A debug binary is too large.
    [ $# -gt 0 ] || expect "the image is under 30 MB" '^1$' echo $((size < 30000000))
    expect "the image's user is not root" '^13128:13128$' podman image inspect --format '{{.Config.User}}' "$image"
    expect "the image has no shell" 'no such file' podman run --rm --network none --entrypoint /bin/sh "$image"
    : >"$work/empty.toml"
    expect "the image is no open proxy by default" allowed_clients \
        podman run --rm --network none --volume "$work/empty.toml:/etc/egressgate/policy.toml:ro" "$image"
}

# self_signed FILE-STEM OPENSSL-OPTION...
self_signed() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
        -keyout "$1.key" -out "$1.crt" "${@:2}" 2>/dev/null
    chmod 644 "$1.key"
}

start_origin() {
    self_signed "$work/origin" -subj /CN=origin -addext basicConstraints=CA:FALSE \
        -addext subjectAltName=DNS:example.com,DNS:api.example.com
    cat "$work"/origin.{crt,key} >"$work/origin.pem"
    podman network create --subnet 10.99.0.0/24 outside >/dev/null
    podman run --detach --name origin --network outside --ip "$origin" --volume "$work/origin.pem:/origin.pem:ro" \
        --volume "$PWD/tests/packaging/origin.py:/origin.py:ro" "$base" python3 /origin.py /origin.pem "$secret" >/dev/null
    await sh -c 'podman logs origin | grep -q listening'
}

# Adds what a shipped policy lacks to reach the origin: its private address, and this test's clients.
adapt_policy() {
    sed -i "s|^\[network\]|&\nallowed_networks = [\"$origin/32\"]|; s|10.244.0.0/16|10.99.0.64/26|" "$1"
}
readonly origin_roots=$work/origin.crt:/etc/ssl/certs/ca-certificates.crt:ro
readonly origin_names=(--add-host "example.com:$origin" --add-host "api.example.com:$origin")

# check_workload NAME COMMAND...: the command runs a shell script, its last argument, as the workload.
# shellcheck disable=SC2016 # the workload's shell expands these
check_workload() {
    local name=$1
    shift
    expect "$name: an allowed host answers" '^hello$' "$@" 'curl -sS https://example.com/'
    expect "$name: an unlisted host is refused" 'x-egressgate-reason: not_allowed' "$@" 'curl -sSi https://unlisted.example/'
    expect "$name: the alias becomes the secret" 'with the secret' \
        "$@" 'curl -sS -H "Authorization: Bearer $API_TOKEN" https://api.example.com/v1/x'
    expect "$name: the hook holds" hook_denied "$@" 'curl -sSi -H "Authorization: Bearer $API_TOKEN" https://api.example.com/admin'
    expect "$name: neither key nor secret is shared" '^none$' \
        "$@" "test -s /run/egressgate/ca.pem && { (env; cat /run/egressgate/*) | grep -qa -e PRIVATE -e $secret || echo none; }"
    expect "$name: there is no way round the gate" '^curl: \(7\)' "$@" "curl -sSk --noproxy '*' --max-time 20 https://$origin/"
}

test_compose() {
    cp config/compose/policy.toml "$work/policy.toml"
    adapt_policy "$work/policy.toml"
    cat >"$work/override.yaml" <<YAML
services:
  gate:
    volumes: ["$work/policy.toml:/etc/egressgate/policy.toml:ro", "$origin_roots"]
    extra_hosts: ["example.com:$origin", "api.example.com:$origin"]
networks:
  outside: { external: true, name: outside }
YAML
    podman system service --time 0 "$DOCKER_HOST" 2>/dev/null &
    await test -S "$work/podman.sock"
    local compose=(env "API_TOKEN=$secret" "WORKLOAD_IMAGE=$base"
        docker-compose --progress quiet -f config/compose/compose.yaml -f "$work/override.yaml")
    "${compose[@]}" up --detach --no-build gate fence
    local to_the_host="curl -sS --noproxy '*' --max-time 20 http://172.31.28.1:8000/"
    python3 -m http.server --bind 172.31.28.1 --directory config/compose 8000 >/dev/null 2>&1 &
    await sh -c "$to_the_host"
    expect "compose: without the fence's rules the host is in reach" policy.toml \
        podman run --rm --network container:egressgate-fence-1 "$base" sh -c "$to_the_host"
    # Without systemd, podman runs no health check by itself.
    await podman healthcheck run egressgate-gate-1
    await podman healthcheck run egressgate-fence-1
    expect "compose: the host is out of reach" '^curl: \(7\)' "${compose[@]}" run --rm --no-deps workload sh -c "$to_the_host"
    expect "compose: DNS is out of reach" 'not permitted' "${compose[@]}" run --rm --no-deps workload bash -c 'echo x >/dev/udp/172.31.28.1/53'
    expect "compose: the file's own command works" '^hello$' "${compose[@]}" run --rm --no-deps workload
    check_workload compose "${compose[@]}" run --rm --no-deps workload sh -c
    expect "compose: the log names the client" '"client":"172\.31\.28\.' podman logs egressgate-gate-1
    expect "compose: a client on the other network is turned away" '^curl: .*403' \
        podman run --rm --network outside "$base" curl -sSfk --proxy http://gate:3128 https://example.com/
    "${compose[@]}" stop gate
    expect "compose: the gate stops cleanly" '^0$' podman inspect --format '{{.State.ExitCode}}' egressgate-gate-1
}

readonly kubelet=("$tools/ship-python/bin/python" tests/packaging/pod.py "$work")

prepare_volumes() {
    "${kubelet[@]}" "$1" gate "$image" --rm --network none -- --version >/dev/null
    adapt_policy "$work/$1/policy/policy.toml"
    echo "$secret" >"$work/$1/secrets/token"
}

test_sidecar() {
    prepare_volumes sidecar
    podman pod create --name sidecar --network outside --ip 10.99.0.20 "${origin_names[@]}" >/dev/null
    local workload=("${kubelet[@]}" sidecar workload "$base" --rm --pod sidecar)
    "${kubelet[@]}" sidecar gate "$image" --detach --name sidecar-gate --pod sidecar --volume "$origin_roots" >/dev/null
    await curl -sSf --noproxy '*' http://10.99.0.20:9128/readyz
    expect "sidecar: without the init step there is a way round" '^hello$' "${workload[@]}" -- curl -sSk --noproxy '*' "https://$origin/"
    # Kubernetes may run an init container again.
    "${kubelet[@]}" sidecar confine "$image" --rm --pod sidecar
    "${kubelet[@]}" sidecar confine "$image" --rm --pod sidecar
    expect "sidecar: the manifest's own command works" '^hello$' "${workload[@]}"
    check_workload sidecar "${workload[@]}" -- sh -c
    expect "sidecar: UDP cannot leave" 'not permitted' "${workload[@]}" -- bash -c "echo x >/dev/udp/$origin/53"
    expect "sidecar: nor over IPv6" 'not permitted' "${workload[@]}" -- bash -c 'echo x >/dev/udp/fe80::1%eth0/53'
    expect "sidecar: the workload cannot lift the rules" 'not permitted' "${workload[@]}" -- nft flush ruleset
    expect "sidecar: probes and scrapes are still answered" '^egressgate_' curl -sS --noproxy '*' http://10.99.0.20:9128/metrics
    expect "sidecar: the image's health check passes" '^healthy$' sh -c 'podman healthcheck run sidecar-gate && echo healthy'
    echo another-api-token-0123456789 >"$work/sidecar/secrets/next"
    mv "$work"/sidecar/secrets/{next,token}
    # shellcheck disable=SC2016
    await "${workload[@]}" -- sh -c 'curl -sS -H "Authorization: Bearer $API_TOKEN" https://api.example.com/v1/x | grep -qx hello'
    echo "ok: sidecar: a rotated secret is picked up"
}

test_shared() {
    prepare_volumes shared
    self_signed "$work/shared/ca/tls" -subj "/CN=egressgate CA" -addext keyUsage=critical,keyCertSign
    local replica client=(podman run --rm --network outside --volume "$work/shared/ca/tls.crt:/ca.pem:ro")
    for replica in 10.99.0.31 10.99.0.32; do
        "${kubelet[@]}" shared gate "$image" --detach --network outside --ip "$replica" "${origin_names[@]}" --volume "$origin_roots" >/dev/null
        await curl -sSf --noproxy '*' "http://$replica:9128/readyz"
        expect "shared: replica $replica has the common CA and alias" 'with the secret' "${client[@]}" --ip 10.99.0.65 "$base" \
            curl -sS --proxy "$replica:3128" --cacert /ca.pem -H 'Authorization: Bearer alias-of-the-api-token' https://api.example.com/v1/x
    done
}

test_hook_program() {
    mkdir "$work/built" "$work/hooked"
    podman cp "$(podman create "$image")":/usr/local/bin/egressgate "$work/built/"
    podman build --format docker --network host --pull=never --build-arg "BUILD_IMAGE=$base" --build-arg "RUNTIME_IMAGE=$base" \
        --build-context "build=$work/built" --tag "$image-debian" . >"$work/build.log" 2>&1 || { tail -40 "$work/build.log"; exit 1; }
    printf '%s\n' '#!/usr/bin/env python3' 'print("""{"decision": "deny", "reason": "the hook ran"}""")' >"$work/hooked/hook"
    chmod 755 "$work/hooked/hook"
    printf '%s\n' 'network.allowed_domains = ["example.com"]' 'serve.allowed_clients = ["127.0.0.1"]' \
        'hooks.program = { hosts = ["example.com"], command = ["./hook"], timeout = "1m" }' >"$work/hooked/policy.toml"
    podman run --detach --name hooked --network none --read-only --read-only-tmpfs=false \
        --volume "$work/hooked:/etc/egressgate:ro" "$image-debian" >/dev/null
    await podman healthcheck run hooked
    expect "another runtime image runs a hook program" 'the hook ran' podman exec hooked curl -sS --proxy 127.0.0.1:3128 http://example.com/
}

build_image "$@"
start_origin
test_compose
test_sidecar
test_shared
test_hook_program
echo "containers: $passed passed, 0 failed"
