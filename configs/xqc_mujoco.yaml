# Needs the Python package with its `mujoco` extra. Choose a task with
# `--set env=gymnasium:Hopper-v5`.
env: gymnasium:HalfCheetah-v5
algorithm: xqc
total_steps: 500_000
num_envs: 1
# XQC normalises its inputs itself.
normalize: { rewards: true }
network: { hidden: [96, 96, 96], activation: relu, precision: fast }
eval: { every: 50_000, episodes: 10 }
xqc:
  learning_rate: { from: 1.0e-3, to: 1.0e-5 }
  # With fewer random steps, some seeds learn to run on their backs, or to dive forwards.
  warmup_steps: 25_000
  batch_size: 128
  # Bursts keep the simulator and the networks from evicting each other from the cache.
  train_every: 12
  gradient_steps: 12
  atoms: 64
  tau: 0.02
