# Needs the Python package with its `data` extra, and a dataset such as `keyfold record` writes.
env: Pendulum-v1
algorithm: iql
dataset: data/swings-v0
total_steps: 30_000
network: { hidden: [64, 64], activation: relu, init: uniform }
normalize: { observations: true }
eval: { every: 10_000 }
iql:
  learning_rate: { from: 3.0e-3, to: 0, curve: cosine }
  gamma: 0.98
  tau: 0.02
