env: MountainCarContinuous-v0
algorithm: sac
total_steps: 100_000
network: { hidden: [64, 64], activation: relu }
normalize: { observations: true }
sac:
  learning_rate: { from: 1.0e-3, to: 0 }
  gamma: 0.999
  batch_size: 128
  warmup_steps: 0
  train_every: 4
  n_step: 3
  tau: 0.02
  temperature: 0.1
  sde: true
  sde_hold: 64
  log_std_init: -2
