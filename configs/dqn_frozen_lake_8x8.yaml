env: FrozenLake8x8-v1
algorithm: dqn
total_steps: 400_000
normalize: {}
network: { hidden: [] }
dqn:
  learning_rate: { from: 5.0e-3, to: 0 }
  double: true
  epsilon: { from: 1, to: 0.2, over: 0.5 }
  target_every: 200
  buffer_size: 400_000
  gamma: 0.995
