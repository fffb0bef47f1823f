env: CartPoleNoVel-v1
algorithm: dqn
total_steps: 400_000
normalize: { observations: true }
last_action: true
network: { layers: [{ dense: 32 }, { gru: 32 }, { dense: 64 }], activation: relu, layer_norm: true }
dqn:
  learning_rate: { from: 2.0e-3, to: 0 }
  optimizer: muon
  gamma: 0.98
  double: true
  n_step: 5
  epsilon: { from: 1, to: 0.4, over: 0.2 }
  sequences: { burn_in: 24 }
  train_every: 16
  buffer_size: 300_000
  target_every: 1_000
