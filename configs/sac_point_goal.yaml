env: PointGoal-v0
algorithm: sac
total_steps: 80_000
normalize: {}
network: { hidden: [64, 64], activation: relu, init: uniform }
eval: { every: 20_000, episodes: 100 }
sac:
  learning_rate: { from: 2.0e-3, to: 0 }
  gamma: 0.95
  warmup_steps: 2_000
  train_every: 4
  tau: 0.02
  temperature: 0.1
  hindsight: { goals: 4, strategy: future }
