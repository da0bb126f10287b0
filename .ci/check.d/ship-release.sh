#!/bin/bash
# Type-checks the other platforms, builds the release files once, and runs every shipped file with that binary.
set -euo pipefail
cd "$(dirname "$0")/../.."
tools=${EGRESSGATE_TOOLS:-$HOME/.cache/egressgate-tools}
folder=${CARGO_TARGET_DIR:-$PWD/target}/cross
rm -rf "$folder/dist"

(
    # The registries have no standard library for these targets, so it is built from its source.
    export PATH=$tools/cross-rust/bin:$tools/zig/bin:$PATH RUSTC_BOOTSTRAP=1 CARGO_UNSTABLE_BUILD_STD=std CARGO_TARGET_DIR=$folder
    # A type check links nothing, so it needs no C compiler, nor Apple's SDK.
    TARGET_CC=true TARGET_CXX=true TARGET_AR=true cargo check --locked --target aarch64-unknown-linux-musl --target aarch64-apple-darwin
    # Full optimisation would add ten minutes on one core, and test nothing more of the packaging.
    CARGO_PROFILE_RELEASE_LTO=off CARGO_PROFILE_RELEASE_CODEGEN_UNITS=16 CARGO_PROFILE_RELEASE_OPT_LEVEL=1 packaging/build.sh "$folder/dist"
)

tests/packaging/packages.sh "$folder/dist"
for test in systemd docker gitlab kubernetes; do
    echo "[${SECONDS}s] $test"
    "tests/packaging/$test.sh" "$folder/x86_64-unknown-linux-musl/release/egressgate"
done
