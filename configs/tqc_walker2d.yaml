# Needs the Python package with its `mujoco` extra.
env: gymnasium:Walker2d-v5
algorithm: tqc
total_steps: 150_000
num_envs: 1
normalize: {}
network: { hidden: [256, 256], activation: relu, init: uniform, precision: fast }
eval: { every: 25_000, episodes: 10 }
tqc:
  learning_rate: { from: 1.0e-3, to: 1.0e-4, curve: cosine }
  warmup_steps: 5_000
  n_step: 3
  dropped_quantiles: 2
