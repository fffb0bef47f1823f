env: Acrobot-v1
algorithm: dqn
total_steps: 300_000
network: { hidden: [64, 64], activation: tanh }
normalize: { observations: true }
dqn:
  learning_rate: { from: 2.0e-3, to: 0 }
  double: true
  n_step: 5
  train_every: 8
  target_every: 1_000
  dueling: true
  epsilon: { from: 1, to: 0.02, over: 0.1 }
