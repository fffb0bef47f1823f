# Needs the Python package with its `mujoco` extra.
env: gymnasium:Hopper-v5
algorithm: crossq
total_steps: 150_000
num_envs: 1
normalize: {}
network: { hidden: [96, 96], activation: relu, init: uniform, precision: fast }
eval: { every: 25_000, episodes: 10 }
crossq:
  learning_rate: { from: 1.0e-3, to: 1.0e-4, curve: cosine }
  warmup_steps: 5_000
  batch_size: 256
  gradient_steps: 3
  temperature: 0.2
