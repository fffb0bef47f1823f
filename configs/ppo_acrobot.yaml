env: Acrobot-v1
algorithm: ppo
total_steps: 500_000
num_envs: 16
normalize: { observations: true, rewards: true }
ppo:
  learning_rate: { from: 1.0e-3, to: 0 }
  rollout_steps: 128
  minibatches: 8
  entropy_coef: 0
