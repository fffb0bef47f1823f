env: Pendulum-v1
algorithm: ppo
total_steps: 400_000
num_envs: 8
normalize: { rewards: true }
ppo:
  learning_rate: { from: 2.0e-3, to: 0 }
  rollout_steps: 256
  epochs: 8
  minibatches: 8
  gamma: 0.95
  entropy_coef: 0
