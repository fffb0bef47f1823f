#!/usr/bin/env bash
# Checks a real GPU against the CPU, and times both.
#   gpu.sh pack DIR          builds all that the check needs into DIR; no GPU is needed
#   DIR/gpu.sh check DEVICE  runs it on cuda, cuda:1 or wgpu; no network or Rust is needed
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)

pack() {
  mkdir -p "$1/cases"
  local out
  out=$(cd "$1" && pwd)
  cd "$here/.."
  cargo test --release --features cuda,wgpu --no-run --test gpu --test reference --message-format=json |
    sed -n 's/.*"executable":"\([^"]*\)".*/\1/p' |
    while read -r program; do cp "$program" "$out/$(basename "${program%-*}")"; done
  cp "${CARGO_TARGET_DIR:-target}/release/keyfold" benches/gpu.sh "$out"
  cp -r tests/reference/{array,random,rl} "$out/cases"
}

# Prints the steps a second, with compiling, of a preset with some settings.
speed() {
  local device=$1 preset=$2 out
  shift 2
  out=$(mktemp -d "$scratch/run-XXXXXX")
  ./keyfold train "$preset" --device "$device" --out "$out" --threads 1 --json \
    --set='eval={every: 0, episodes: 1}' "${@/#/--set=}" | sed 's/.*"steps_per_second":\([0-9]*\).*/\1/'
}

compare() {
  local ours theirs
  ours=$(speed "$KEYFOLD_TEST_DEVICE" "$@")
  theirs=$(speed cpu "$@")
  printf '%9s %9s  %s\n' "$ours" "$theirs" "$*"
}

check() {
  cd "$here"
  export KEYFOLD_TEST_DEVICE=$1 KEYFOLD_TEST_BINARY=$here/keyfold KEYFOLD_REFERENCE_DIR=$here/cases
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  ./keyfold devices
  ./reference on_the_gpu
  ./gpu
  printf '\nSteps a second\n%9s %9s\n' "$1" cpu
  for preset in reinforce_cartpole a2c_cartpole ppo_cartpole; do compare "$preset" total_steps=4096; done
  for preset in dqn_cartpole sac_pendulum td3_pendulum; do compare "$preset" total_steps=1200; done
  for width in ${WIDTHS:-64 1024}; do
    compare ppo_cartpole "network={hidden: [$width, $width], init: uniform}" num_envs=512 \
      "total_steps=${STEPS:-65536}" ppo.epochs=4
  done
}

case "${1:-}:$#" in
  pack:2) pack "$2" ;;
  check:2) check "$2" ;;
  *) sed -n '2,4s/^# //p' "$0" >&2 && exit 2 ;;
esac
