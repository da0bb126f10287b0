#!/bin/bash
# Tools for building the release files, and for running or checking the other files that are shipped.
set -euo pipefail
tools=${EGRESSGATE_TOOLS:-$HOME/.cache/egressgate-tools}
mkdir -p "$tools/bin"

packages=(runc libdevmapper1.02.1 iptables nftables iproute2 debootstrap binutils gdb perl
    chromium fish zsh man-db systemd)
if [ "$(dpkg-query -W -f '${db:Status-Status}\n' "${packages[@]}" 2>&1 | sort -u)" != installed ]; then
    apt-get -o DPkg::Lock::Timeout=600 update -qq
    DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 install -qq -y \
        --no-install-recommends "${packages[@]}" >/dev/null
fi

if [ ! -x "$tools/bin/actionlint" ]; then
    micromamba create -q -y -p "$tools/ship-conda" -c conda-forge actionlint=1.7.12 docker-compose=5.5.1
    ln -sf "$tools"/ship-conda/bin/{docker-compose,actionlint} "$tools/bin/"
fi

if [ ! -x "$tools/bin/check-jsonschema" ]; then
    python3 -m venv "$tools/ship-python"
    "$tools/ship-python/bin/pip" install -q --disable-pip-version-check check-jsonschema==0.39.0 pyyaml==6.0.5
    ln -sf "$tools/ship-python/bin/check-jsonschema" "$tools/bin/"
fi

# Unpacked and not installed, so that the machine gets no new service and keeps its own Docker.
if [ ! -x "$tools/docker/usr/sbin/dockerd" ]; then
    debs=$(mktemp -d)
    apt-get -o DPkg::Lock::Timeout=600 update -qq
    (cd "$debs" && apt-get -qq -o APT::Sandbox::User=root download containerd containernetworking-plugins docker.io tini)
    for deb in "$debs"/*.deb; do dpkg --extract "$deb" "$tools/docker"; done
    rm -r "$debs"
fi

if [ ! -x "$tools/kubernetes/bin/kubelet" ]; then
    micromamba create -q -y -p "$tools/kubernetes" -c conda-forge kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16
fi

# The standard library's source, which stands in for `rustup target add`.
if [ ! -x "$tools/cross-rust/bin/cargo" ]; then
    micromamba create -q -y -p "$tools/cross-rust" -c conda-forge --no-deps \
        rust=1.95.0 rust-src=1.95.0 rust-std-x86_64-unknown-linux-gnu=1.95.0
fi

if [ ! -x "$tools/zig/bin/cargo-zigbuild" ]; then
    python3 -m venv "$tools/zig"
    "$tools/zig/bin/pip" install -q --disable-pip-version-check -r "$(dirname "$0")/../../packaging/requirements.txt"
fi

if [ ! -x "$tools/bin/oxlint" ]; then
    npm install --silent --prefix "$tools/ship-node" typescript@5.9 oxlint@1
    ln -sf "$tools"/ship-node/node_modules/.bin/{tsc,oxlint} "$tools/bin/"
fi

# No image registry is needed: this stands in for the build image and the workload's.
if [ ! -s "$tools/debian-base.tar" ]; then
    root=$(mktemp -d)
    # In its own namespaces, so that no mount outlives it.
    unshare --mount --pid --fork debootstrap --variant=minbase \
        --include=gcc,libc6-dev,ca-certificates,nftables,curl,python3 bookworm "$root" >/dev/null
    tar -C "$root" --exclude='./var/cache/apt/archives/*.deb' -cf "$tools/debian-base.tar.part" .
    mv "$tools/debian-base.tar.part" "$tools/debian-base.tar"
    rm -rf --one-file-system "$root"
fi
