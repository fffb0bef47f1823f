env: CartPole-v1
algorithm: dqn
total_steps: 200_000
normalize: {}
network: { hidden: [64, 64], activation: relu }
dqn:
  learning_rate: { from: 2.0e-3, to: 0 }
  double: true
  n_step: 10
  epsilon: { from: 1, to: 0.05, over: 0.2 }
  train_every: 8
  buffer_size: 200_000
  target_every: 1_000
