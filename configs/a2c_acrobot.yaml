env: Acrobot-v1
algorithm: a2c
total_steps: 2_000_000
num_envs: 16
normalize: { observations: true, rewards: true }
a2c:
  learning_rate: { from: 2.0e-3, to: 0 }
  rollout_steps: 16
  gae_lambda: 0.9
