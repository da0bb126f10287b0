#!/bin/bash
# docker.sh BINARY: packs the binary with the Dockerfile, and runs the Compose file by the steps of docs/containers.md.
set -euo pipefail
# shellcheck source=tests/packaging/common.sh
. "$(dirname "$0")/common.sh"
# shellcheck source=tests/packaging/engine.sh
. "$(dirname "$0")/engine.sh"

test_image() {
    expect "image: its user is not root" '^13128:13128$' docker image inspect --format '{{.Config.User}}' "$image"
    expect "image: it has no shell" 'no such file' docker run --rm --network none --entrypoint /bin/sh "$image"
    : >"$work/empty.toml"
    expect "image: it is no open proxy by default" allowed_clients \
        docker run --rm --network none --volume "$work/empty.toml:/etc/egressgate/policy.toml:ro" "$image"
}

compose() {
    API_TOKEN=$secret WORKLOAD_IMAGE=$base docker-compose --progress quiet \
        -f "$checkout/config/compose/compose.yaml" -f "$work/override.yaml" "$@"
}

logged_requests() {
    compose logs --no-log-prefix gate | docker run --rm --interactive --network none "$image" report -
}

test_compose() {
    allowing_origin config/compose/policy.toml >"$work/policy.toml"
    cat >"$work/override.yaml" <<YAML
services:
  gate:
    volumes: ["$work/policy.toml:/etc/egressgate/policy.toml:ro"]
    extra_hosts: ["example.com:$origin", "api.example.com:$origin"]
YAML
    expect "compose: the file's own command works from a cold start" '^hello$' compose run --rm workload
    local workload=(compose run --rm --no-deps workload sh -c)
    check_requests compose "${workload[@]}"
    check_confinement compose "${workload[@]}"
    local to_the_host="curl -sSk --noproxy '*' --max-time 20 https://172.31.28.1/"
    expect "compose: without the fence's rules the host is in reach" '^hello$' \
        docker run --rm --network egressgate_inside "$base" sh -c "$to_the_host"
    expect "compose: with them it is not" '^curl: \(7\)' "${workload[@]}" "$to_the_host"
    expect "compose: nor is Docker's DNS" 'not permitted' "${workload[@]}" "bash -c 'echo x >/dev/udp/127.0.0.11/53'"
    expect "compose: a client on the other network is turned away" '^curl: .*403' \
        docker run --rm --network egressgate_outside "$base" curl -sSfk --proxy http://gate:3128 https://example.com/
    expect "compose: the log names the client" '"client":"172\.31\.28\.3' compose logs gate
    expect "compose: report reads the log" unlisted.example logged_requests
    compose stop gate
    expect "compose: the gate stops cleanly" '^0$' docker inspect --format '{{.State.ExitCode}}' egressgate-gate-1
    compose down
    expect "compose: it starts again with the volumes that it kept" '^hello$' compose run --rm workload
    compose down
}

test_hook_program() {
    build_image "$image-debian" "$1" --build-arg "RUNTIME_IMAGE=$base"
    mkdir "$work/hooked"
    printf '%s\n' '#!/usr/bin/env python3' 'print("""{"decision": "deny", "reason": "the hook ran"}""")' >"$work/hooked/hook"
    chmod 755 "$work/hooked/hook"
    printf '%s\n' 'network.allowed_domains = ["example.com"]' 'serve.allowed_clients = ["127.0.0.1"]' \
        'hooks.program = { hosts = ["example.com"], command = ["./hook"], timeout = "1m" }' >"$work/hooked/policy.toml"
    docker run --detach --name hooked --network none --read-only --volume "$work/hooked:/etc/egressgate:ro" "$image-debian" >/dev/null
    await docker exec hooked egressgate health
    expect "image: another runtime image runs a hook program" 'the hook ran' docker exec hooked curl -sS --proxy 127.0.0.1:3128 http://example.com/
}

start_origin
start_docker --iptables
build_image "$image" "$1"
test_image
test_compose
test_hook_program "$1"
