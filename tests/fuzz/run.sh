#!/usr/bin/env bash
# Fuzzes each reader, or those named, for DURATION seconds (600). An input may take 10 seconds and
# the process 2 GB. It needs a C++ compiler and `cargo install --locked cargo-fuzz`.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=${CARGO_TARGET_DIR:-$PWD/target}/fuzz
[ $# -gt 0 ] || set -- overrides numbers zoo checkpoint buffer policy graph

# The dev profile is optimised here, and checks for overflow.
cargo fuzz build --dev --sanitizer none --fuzz-dir tests/fuzz --features libfuzzer --target-dir "$work"
for reader; do
  mkdir -p "$work/$reader"
  # A buffer reserves its capacity without touching it, so the cap is on what is resident.
  READER=$reader CORPUS=$work/$reader "$work"/*/debug/fuzz "$work/$reader" \
    -max_total_time="${DURATION:-600}" -timeout=10 -rss_limit_mb=2048 -max_len=16384 \
    -close_fd_mask=3 -artifact_prefix="$work/$reader-"
done
