env: CartPole-v1
algorithm: a2c
total_steps: 500_000
num_envs: 16
normalize: { rewards: true }
a2c:
  learning_rate: { from: 1.0e-3, to: 0 }
  rollout_steps: 16
  gamma: 0.98
