env: CartPoleNoVel-v1
algorithm: dqn
total_steps: 300_000
normalize: { observations: true }
last_action: true
network: { layers: [{ dense: 32 }, { gru: 32 }, { dense: 64 }], activation: relu, layer_norm: true }
dqn:
  learning_rate: { from: 2.0e-3, to: 0 }
  gamma: 0.97
  double: true
  n_step: 5
  epsilon: { from: 1, to: 0.2, over: 0.2 }
  train_every: 16
  buffer_size: 300_000
  target_every: 1_000
