#!/bin/bash
# The first steps of action.yml. `download` takes a release's binary if there is a checksum to hold it to, and else
# names the cache entry of a build. `install` builds what is still missing.
set -euo pipefail

# Not the job's checkout, whose rust-toolchain.toml or .cargo/config.toml could change the build.
cd "$GITHUB_ACTION_PATH"
field() { sed -n "s/^$1 = \"\(.*\)\"/\1/p" Cargo.toml; }

download() {
    local version archive release sha256=${GATE_SHA256#sha256:}
    version=$(field version)
    archive=egressgate-$version-$(uname -m)-unknown-linux-musl.tar.gz
    release=$GITHUB_SERVER_URL/$GATE_REPOSITORY/releases/download/v$version
    # A release's files can be replaced, so its own list is trusted only by those who trust its tag.
    if [ -z "$sha256" ] && [ "$GATE_REF" = "v$version" ]; then
        sha256=$(curl -fsSL --retry 3 "$release/SHA256SUMS" | awk -v name="$archive" '$2 == name { print $1 }') || true
    fi
    [ -n "$sha256" ] || return 0

    root=$(mktemp -d "$RUNNER_TOOL_CACHE/egressgate-XXXXXX")
    curl -fsSL --retry 3 --output "$root/archive" "$release/$archive"
    if [ "$(sha256sum <"$root/archive")" != "${sha256,,}  -" ]; then
        echo "egressgate: $archive does not have the expected SHA-256" >&2
        exit 1
    fi
    mkdir "$root/bin"
    tar -xzf "$root/archive" -C "$root/bin" egressgate
}

name_build() {
    local digest key
    digest=$(find Cargo.toml Cargo.lock build.rs config src -type f -print0 | LC_ALL=C sort -z | xargs -0 sha256sum | sha256sum)
    key=egressgate-$(uname -m)-${ImageOS:-linux}-${digest:0:32}
    root=$RUNNER_TOOL_CACHE/$key
    echo "key=$key" >>"$GITHUB_OUTPUT"
}

build() {
    local needed
    needed=$(field rust-version)
    if ! printf '%s\n' "$needed" "$(rustc --version | cut -d' ' -f2)" | sort --version-sort --check=quiet; then
        rustup toolchain install --profile minimal --no-self-update "$needed"
        export RUSTUP_TOOLCHAIN=$needed
    fi
    cargo install --locked --path . --root "$GATE_ROOT" --target-dir "${CARGO_TARGET_DIR:-$RUNNER_TEMP/egressgate-build}"
}

if [ "$1" = download ]; then
    root=
    download
    [ -n "$root" ] || name_build
    echo "root=$root" >>"$GITHUB_OUTPUT"
    exit
fi

[ -x "$GATE_ROOT/bin/egressgate" ] || build
echo "$GATE_ROOT/bin" >>"$GITHUB_PATH"

# Ubuntu gives user namespaces only to a program whose AppArmor profile grants them.
if grep -qs 1 /proc/sys/kernel/apparmor_restrict_unprivileged_userns; then
    "$GATE_ROOT/bin/egressgate" doctor --apparmor-profile | sudo --non-interactive apparmor_parser --replace
fi
