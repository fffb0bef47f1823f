env: Taxi-v4
algorithm: dqn
total_steps: 200_000
normalize: {}
network: { hidden: [] }
dqn:
  learning_rate: { from: 0.1, to: 0 }
  double: true
  epsilon: { from: 1, to: 0.05, over: 0.5 }
  target_every: 200
  buffer_size: 200_000
  gamma: 0.95
  batch_size: 64
