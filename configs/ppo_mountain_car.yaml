env: MountainCar-v0
algorithm: ppo
total_steps: 1_000_000
num_envs: 16
normalize: { observations: true, rewards: true }
ppo:
  learning_rate: { from: 1.0e-3, to: 0 }
  rollout_steps: 16
  gae_lambda: 0.98
  entropy_coef: 0
