env: Spread-v0
algorithm: ppo
total_steps: 4_000_000
num_envs: 64
normalize: { observations: true, rewards: true }
eval: { every: 500_000, episodes: 100 }
checkpoint: { every: 1_000_000 }
log: { every: 50_000 }
ppo:
  learning_rate: { from: 2.0e-3, to: 0 }
  rollout_steps: 25
  epochs: 2
  minibatches: 4
  gamma: 0.95
  gae_lambda: 0.8
  entropy_coef: 0.01
