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
  ./keyfold profile "$1.yaml" --set "env=array:$2" "${@:3}"
}

check() {
  cd "$here"
  export KEYFOLD_TEST_DEVICE=$1 KEYFOLD_TEST_BINARY=$here/keyfold KEYFOLD_REFERENCE_DIR=$here/cases
  ./keyfold devices
  # First, while no kernel is in the driver's cache.
  ./devices "$1"
  for seeds in 1 128 2048; do
    echo "ppo-cartpole, $seeds stacked:"
    compiled ppo-cartpole CartPole-v1 --stack "$seeds" --device "$1"
  done
  echo "sac-pendulum-256, with an update for each step:"
  compiled sac-pendulum-256 Pendulum-v1 --device "$1"
  ./reference on_the_gpu
  # CI runs that one, which needs no GPU.
  ./gpu --skip nvrtc
  if [[ $1 == cuda* ]]; then
    ./cuda_memory --nocapture 2>/dev/null
    KEYFOLD_TF32=1 ./gpu a_large_product
    KEYFOLD_TF32=1 ./devices "$1" products
  fi
}

case "${1:-}:$#" in
  pack:2) pack "$2" ;;
  check:2) check "$2" ;;
  *) sed -n '2,4s/^# //p' "$0" >&2 && exit 2 ;;
esac
