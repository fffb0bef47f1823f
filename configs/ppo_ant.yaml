# Needs the Python package with its `mujoco` extra.
env: gymnasium:Ant-v5
algorithm: ppo
total_steps: 2_000_000
num_envs: 8
network: { hidden: [128, 128], activation: silu }
normalize: { observations: true, rewards: true }
eval: { every: 200_000, episodes: 10 }
log: { every: 10_000 }
ppo:
  learning_rate: { from: 4.0e-4, to: 0 }
  rollout_steps: 256
  epochs: 10
  minibatches: 16
  gamma: 0.99
  gae_lambda: 0.95
  entropy_coef: 0
  log_std_init: -1
