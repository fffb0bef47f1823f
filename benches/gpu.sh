#!/usr/bin/env bash
# Checks a real GPU against the CPU, and times both.
#   gpu.sh pack DIR          builds all that the check needs into DIR; no GPU is needed
#   DIR/gpu.sh check DEVICE  runs it on cuda, cuda:1 or wgpu; no network or Rust is needed
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)

pack() {
  mkdir -p "$1/cases"
  local out name
  out=$(cd "$1" && pwd)
  cd "$here/.."
  cargo test --release --features cuda,wgpu --no-run --message-format=json-render-diagnostics \
    --test gpu --test reference --test cuda_memory --bench devices |
    sed -n 's/.*"executable":"\([^"]*\)".*/\1/p' |
    while read -r program; do
      name=$(basename "$program")
      strip -o "$out/${name%-*}" "$program"
    done
  cp benches/gpu.sh configs/bench/{ppo-cartpole,sac-pendulum-256}.yaml "$out"
  cp -r tests/reference/{array,functions,numbers,random,rl} "$out/cases"
}

compiled() {
  ./keyfold "$1" "$2.yaml" --set "env=array:$3" --device "$KEYFOLD_TEST_DEVICE" "${@:4}"
}

measure() {
  local seeds runs
  # First, while no kernel is in the driver's cache.
  ./devices "$1"
  for seeds in 1 128 2048; do
    echo "ppo-cartpole, $seeds stacked:"
    compiled profile ppo-cartpole CartPole-v1 --stack "$seeds"
  done
  echo "sac-pendulum-256, with an update for each step:"
  compiled profile sac-pendulum-256 Pendulum-v1
  for seeds in 128 2048; do
    runs=$(mktemp -d)
    SECONDS=0
    compiled train ppo-cartpole CartPole-v1 --seeds "0..$seeds" --out "$runs" 2>/dev/null | tail -1
    echo "$seeds complete runs took $SECONDS s; the first one's first and last logs:"
    sed -n '1p;$p' "$runs/seed-0/metrics.jsonl" | grep -oE '"(step|time/time_elapsed)":[0-9.]+' | xargs
    rm -r "$runs"
  done
  [[ $1 != cuda* ]] || KEYFOLD_TF32=1 ./devices "$1" products
}

# A process compiles the kernels of eager code one at a time, so the tests run in several processes.
test_all() {
  local part job jobs=()
  for part in $(./reference --list on_the_gpu | sed -n 's/: test$//p'); do
    ./reference --exact "$part" &
    jobs+=($!)
  done
  for part in kernels plans training; do
    # CI runs the test of NVRTC, which needs no GPU.
    ./gpu "$part::" --skip nvrtc &
    jobs+=($!)
  done
  for job in "${jobs[@]}"; do
    wait "$job"
  done
  if [[ $1 == cuda* ]]; then
    ./cuda_memory --nocapture 2>/dev/null
    KEYFOLD_TF32=1 ./gpu a_large_product
  fi
}

check() {
  cd "$here"
  export KEYFOLD_TEST_DEVICE=$1 KEYFOLD_TEST_BINARY=$here/keyfold KEYFOLD_REFERENCE_DIR=$here/cases
  ./keyfold devices
  measure "$1"
  test_all "$1"
}

case "${1:-}:$#" in
  pack:2) pack "$2" ;;
  check:2) check "$2" ;;
  *) sed -n '2,4s/^# //p' "$0" >&2 && exit 2 ;;
esac
