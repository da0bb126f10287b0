#!/bin/bash
# Keeps the fuzz targets compiling. Their invariants run in `cargo test`, as properties.
set -euo pipefail
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
# The product's own versions, which are built already.
cp Cargo.lock fuzz/
cd fuzz
cargo fmt --check
cargo clippy -- -D warnings
