env: MountainCarContinuous-v0
algorithm: sac
total_steps: 80_000
num_envs: 16
network: { hidden: [64, 64], activation: tanh }
normalize: { observations: true }
sac:
  learning_rate: { from: 1.0e-3, to: 0 }
  gamma: 0.995
  batch_size: 128
  warmup_steps: 0
  train_every: 4_000
  n_step: 10
  tau: 0.02
  temperature: 0.1
  sde: true
  sde_hold: 250
  log_std_init: -1.5
  gradient_steps: 500
