#!/usr/bin/env bash
# run.sh MODEL: times a warm call from C and from Rust, each as the best of 50 rounds. It fails if C takes 2 µs more.
set -euo pipefail
model=$(realpath "$1")
cd "$(dirname "$0")/../.."
built=${CARGO_TARGET_DIR:-target}/release

cargo build --quiet --release --lib --example rust_call
cc -O2 benchmarks/c_call/call.c -Icrates/c/include -L"$built" -ltensorflow -o "$built/examples/c_call"
c=$(LD_LIBRARY_PATH=$built "$built/examples/c_call" "$model")
rust=$("$built/examples/rust_call" "$model")
awk -v c="$c" -v rust="$rust" 'BEGIN { printf "C %s µs, Rust %s µs: %+.3f\n", c, rust, c - rust; exit c - rust >= 2 }'
