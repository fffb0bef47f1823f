env: PendulumNoVel-v1
algorithm: ppo
total_steps: 500_000
num_envs: 32
network: { hidden: [32], gru: 32 }
normalize: { observations: true, rewards: true }
ppo:
  learning_rate: { from: 1.0e-3, to: 0 }
  rollout_steps: 32
  epochs: 8
  gamma: 0.9
  entropy_coef: 0
  sde: true
  sde_hold: 4
  log_std_init: -2
