env: PendulumNoVel-v1
algorithm: sac
total_steps: 80_000
normalize: { observations: true }
last_action: true
network: { layers: [{ dense: 32 }, { gru: 32 }, { dense: 64 }, { dense: 64 }], activation: relu }
sac:
  learning_rate: { from: 3.0e-3, to: 0 }
  gamma: 0.98
  batch_size: 128
  warmup_steps: 1_000
  train_every: 3
  tau: 0.02
  temperature: 0.3
  sequences: { burn_in: 4, length: 8 }
