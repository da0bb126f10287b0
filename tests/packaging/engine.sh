# shellcheck shell=bash
# shellcheck disable=SC2034,SC2154 # shared with common.sh and the test
# A Docker engine and the images, for a test that has sourced common.sh.
PATH=$EGRESSGATE_TOOLS/docker/usr/bin:$EGRESSGATE_TOOLS/docker/usr/sbin:$PATH
readonly base=localhost/debian-base image=localhost/egressgate:0.1.0

# start_docker DOCKERD-OPTION...
start_docker() {
    daemon dockerd dockerd --data-root /run/docker-data --storage-driver overlay2 --exec-opt native.cgroupdriver=cgroupfs \
        --oom-score-adjust "$(cat /proc/self/oom_score_adj)" "$@"
    await docker info
    # No registry is needed: this stands in for the build image and the workload's.
    docker import --change 'ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin' "$EGRESSGATE_TOOLS/debian-base.tar" bare >/dev/null
    docker create --name bare bare true >/dev/null
    docker cp /etc/ssl/certs/ca-certificates.crt bare:/etc/ssl/certs/
    docker commit bare "$base" >/dev/null
}

# build_image TAG BINARY DOCKER-BUILD-OPTION...
build_image() {
    install -D "$2" "$work/release/egressgate"
    tar -C "$work/release" -c egressgate | docker import - egressgate-release >/dev/null
    DOCKER_BUILDKIT=1 docker build --network none --build-arg "BUILD_IMAGE=$base" --build-arg BINARY_IMAGE=egressgate-release \
        "${@:3}" --tag "$1" "$checkout" >"$work/build.log" 2>&1 || fail "docker build"
}
