env: MountainCarContinuous-v0
algorithm: td3
total_steps: 100_000
network: { hidden: [64, 64], activation: relu }
normalize: { observations: true }
td3:
  learning_rate: { from: 1.0e-3, to: 0 }
  batch_size: 128
  train_every: 4
  n_step: 3
  tau: 0.02
  noise: { ornstein_uhlenbeck: { std: 0.5, dt: 0.1 } }
