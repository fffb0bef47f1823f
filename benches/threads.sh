#!/usr/bin/env bash
# Times complete runs on several numbers of threads, and checks that each has one digest.
#   threads.sh KEYFOLD THREADS...    such as: threads.sh target/release/keyfold 1 2 4 8 16
set -euo pipefail
[[ $# -ge 2 ]] || { sed -n '2,3s/^# //p' "$0" >&2 && exit 2; }
keyfold=$1
counts=("${@:2}")
configs=$(dirname "$0")/../configs/bench
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

# Prints the median milliseconds of three runs for each number of threads.
row() {
  local threads round start times
  printf '%-34s' "$1"
  for threads in "${counts[@]}"; do
    times=()
    for round in 1 2 3; do
      start=$(date +%s%N)
      "$keyfold" train "${@:2}" --set eval.episodes=0 --threads "$threads" --json \
        --out "$scratch/$1-$threads-$round" 2>/dev/null >"$scratch/results"
      times+=($((($(date +%s%N) - start) / 1000000)))
      grep -o '"digest":"[^"]*"' "$scratch/results" | sort | cksum >>"$scratch/$1"
    done
    printf '%8d' "$(printf '%s\n' "${times[@]}" | sort -n | sed -n 2p)"
  done
  echo
  [[ $(sort -u "$scratch/$1" | wc -l) == 1 ]] || { echo "the digests differ" >&2 && exit 1; }
}

printf '%-34s' "Milliseconds, by threads" && printf '%8d' "${counts[@]}" && echo
row ppo-cartpole "$configs/ppo-cartpole.yaml"
row "ppo-cartpole, 1,024 wide" "$configs/ppo-cartpole.yaml" --set total_steps=8192 --set num_envs=32 \
  --set 'network={ hidden: [1024, 1024], init: uniform }' --set ppo.epochs=2
row sac-pendulum "$configs/sac-pendulum.yaml" --set total_steps=5000
row sac-pendulum-256 "$configs/sac-pendulum-256.yaml" --set total_steps=700
row pqn_breakout pqn_breakout --set total_steps=131072
row "ppo_cartpole, 16 seeds" ppo_cartpole --seeds 0..16 --set total_steps=30000
