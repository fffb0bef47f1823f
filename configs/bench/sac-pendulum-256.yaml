# The `sac-pendulum-256` workload of benches/peers/workloads.json.
env: Pendulum-v1
algorithm: sac
total_steps: 10_000
num_envs: 1
normalize: {}
network: { hidden: [256, 256], activation: relu, init: uniform }
eval: { every: 0, episodes: 20 }
checkpoint: { every: 0 }
sac:
  learning_rate: 1.0e-3
  batch_size: 256
  warmup_steps: 256
  buffer_size: 10_000
  gamma: 0.99
  tau: 0.005
