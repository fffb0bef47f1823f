env: MountainCarContinuous-v0
algorithm: ppo
total_steps: 200_000
num_envs: 8
normalize: { observations: true, rewards: true }
ppo:
  learning_rate: { from: 3.0e-4, to: 0 }
  rollout_steps: 256
  minibatches: 8
  gamma: 0.999
  entropy_coef: 0
  sde: true
  sde_hold: 64
  log_std_init: -1.5
