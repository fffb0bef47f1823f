#!/usr/bin/env bash
# Checks that each algorithm gives one digest on this x86-64 machine, on an emulated one without AVX
# and on an emulated aarch64, and that runs begun on x86-64 resume exactly on both.
# It needs Debian's qemu-user and gcc-aarch64-linux-gnu, and Rust's aarch64-unknown-linux-gnu target.
# ARM_CARGO names another cargo that has the target.
set -euo pipefail
cd "$(dirname "$0")/.."
target=${CARGO_TARGET_DIR:-$PWD/target}

cargo build --release
CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc CARGO_TARGET_DIR=$target/arm \
  "${ARM_CARGO:-cargo}" build --release --target aarch64-unknown-linux-gnu

native() { "$target/release/keyfold" "$@"; }
no_avx() { KEYFOLD_SIMD=scalar qemu-x86_64 -cpu Nehalem "$target/release/keyfold" "$@"; }
neon() {
  KEYFOLD_SIMD=neon qemu-aarch64 -L /usr/aarch64-linux-gnu \
    "$target/arm/aarch64-unknown-linux-gnu/release/keyfold" "$@"
}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
digest() { sed -n 's/.*"digest":"\([0-9a-f]\{64\}\)".*/\1/p'; }
train() { "$1" train "${@:2}" --out "$(mktemp -d -p "$scratch")" --json | digest; }

status=0
expect() {
  if [ -n "$2" ] && [ "$2" = "$3" ]; then echo "same     $1"; else echo "DIFFERS  $1" && status=1; fi
}

# The samples are tiny, so wider layers are added to reach whole tiles and ragged ones.
wide=(--set 'network.hidden=[70, 33]')
for stopped in tests/fixtures/stopped-v1/*; do
  name=$(basename "$stopped")
  # A new run of its config would have today's defaults.
  cp -r "$stopped" "$scratch/$name"
  resumed=$(native resume "$scratch/$name" --json | digest)
  widened=$(train native "$stopped/config.yaml" "${wide[@]}")
  for platform in no_avx neon; do
    expect "$name on $platform" "$widened" "$(train $platform "$stopped/config.yaml" "${wide[@]}")"
    copy=$scratch/$name-$platform
    cp -r "$stopped" "$copy"
    expect "$name resumed on $platform" "$resumed" "$($platform resume "$copy" --json | digest)"
  done
done

# These sizes put products, and each kind of convolution, through integers.
fast=(--set network.precision=fast --set 'eval={every: 0, episodes: 1}' --threads 1)
convolutions='network.conv=[{filters: 16}, {filters: 33}]'
while read -r preset steps change; do
  arguments=("$preset" "${fast[@]}" --set "total_steps=$steps" --set "$change")
  expected=$(train native "${arguments[@]}")
  for platform in no_avx neon; do
    expect "$preset in fast precision on $platform" "$expected" "$(train $platform "${arguments[@]}")"
  done
done <<END
ppo_cartpole 1024 network.hidden=[70, 33]
sac_pendulum 1020 network.hidden=[70, 33]
pqn_breakout 4096 $convolutions
END
exit $status
