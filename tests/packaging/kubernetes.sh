#!/bin/bash
# kubernetes.sh BINARY: runs the manifests on a cluster of one node, with the commands that docs/containers.md prints.
set -euo pipefail
# shellcheck source=tests/packaging/common.sh
. "$(dirname "$0")/common.sh"
# shellcheck source=tests/packaging/engine.sh
. "$(dirname "$0")/engine.sh"
# shellcheck source=tests/packaging/cluster.sh
. "$(dirname "$0")/cluster.sh"

# The manifests, with the test's images and the origin's names.
adapt_manifests() {
    local file
    mkdir -p config/kubernetes
    for file in config/kubernetes/{sidecar,shared,shared-client}.yaml; do
        # shellcheck disable=SC2094 # it reads the checkout's copy
        allowing_origin "$file" | sed -e "s|registry.example.com/egressgate:.*|$image|; s|docker.io/curlimages/curl:.*|$base:1|" \
            -e "s|^\( *\)automountServiceAccountToken.*|&\n\1hostAliases: [{ ip: $origin, hostnames: [example.com, api.example.com] }]|" >"$file"
    done
}

# follow HEADING: runs the first block of commands under that heading of the manual, and prints their output.
follow() {
    awk -v heading="## $1" '$0 == heading { found = 1 } inside && /^```/ { exit } inside; found && /^```sh/ { inside = 1 }' \
        "$checkout/docs/containers.md" >steps.sh
    API_TOKEN=$secret bash -eo pipefail steps.sh >steps.log 2>&1 || { kubectl describe pods >&2; fail "$1"; }
    cat steps.log
}

# start_idle MANIFEST JOB: starts the job again with a workload that waits, so that commands can be run in it.
start_idle() {
    kubectl delete job "$2" --cascade=foreground >/dev/null
    sed 's|\[curl, -sS, "https://example.com/"\]|[sleep, infinity]|' "config/kubernetes/$1.yaml" | kubectl apply -f - >/dev/null
    await kubectl exec "job/$2" -c workload -- true
}

in_sidecar() {
    kubectl exec job/agent -c workload -- sh -c ". /run/egressgate/env.sh && $1"
}

in_client() {
    kubectl exec job/client -c workload -- sh -c "$1"
}

# shellcheck disable=SC2016 # the workload's shell expands it
readonly aliased='curl -sS -H "Authorization: Bearer $API_TOKEN" https://api.example.com/v1/x'

test_sidecar() {
    follow 'Kubernetes: a sidecar' >sidecar.txt
    expect "sidecar: the manual's steps end with a report" 'example\.com' cat sidecar.txt
    expect "sidecar: the job's own command works" '^hello$' kubectl logs job/agent -c workload
    start_idle sidecar agent
    check_requests sidecar in_sidecar
    check_confinement sidecar in_sidecar
    expect "sidecar: IPv6 cannot leave" 'not permitted' in_sidecar "bash -c 'echo x >/dev/udp/fe80::1%eth0/53'"
    local pod
    pod=$(kubectl get pod --selector egressgate=sidecar --output 'jsonpath={.items[0].status.podIP}')
    expect "sidecar: scrapes are answered" '^egressgate_' curl -sS "http://$pod:9128/metrics"
    kubectl patch secret api-token --patch '{"stringData": {"token": "another-api-token-0123456789"}}' >/dev/null
    await in_sidecar "$aliased | grep -qx hello"
    echo "ok: sidecar: a rotated secret is picked up"
    kubectl delete secret api-token >/dev/null
}

test_shared() {
    follow 'Kubernetes: a shared gate' >shared.txt
    expect "shared: the manual's steps end with the origin's answer" '^hello$' cat shared.txt
    start_idle shared-client client
    check_requests shared in_client
    local replicas replica
    read -ra replicas <<<"$(kubectl get pod --selector egressgate=gate --output 'jsonpath={.items[*].status.podIP}')"
    expect "shared: there are two replicas" '^2$' echo "${#replicas[@]}"
    for replica in "${replicas[@]}"; do
        expect "shared: $replica has the common CA and alias" 'with the secret' in_client "$aliased --proxy $replica:3128"
    done
    kubectl rollout restart deployment/egressgate >/dev/null
    kubectl rollout status deployment/egressgate --timeout 5m >/dev/null
    await in_client "$aliased | grep -q 'with the secret'"
    echo "ok: shared: the client goes on after a restart"
}

install -D "$1" /usr/local/bin/egressgate
cd "$work"
start_origin
start_docker --bridge none --iptables=false
build_image "$image" /usr/local/bin/egressgate
docker tag "$base" "$base:1"
start_cluster "$image" "$base:1"
adapt_manifests
test_sidecar
test_shared
