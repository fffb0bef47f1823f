env: Pendulum-v1
algorithm: td3
total_steps: 20_000
normalize: {}
network: { hidden: [64, 64], activation: relu }
td3:
  learning_rate: { from: 3.0e-3, to: 0 }
  gamma: 0.98
  batch_size: 128
  warmup_steps: 1_000
  tau: 0.02
