env: CartPole-v1
algorithm: ppo
total_steps: 200_000
num_envs: 8
ppo:
  learning_rate: { from: 1.0e-3, to: 0 }
  rollout_steps: 32
  epochs: 10
  minibatches: 1
  gamma: 0.98
  gae_lambda: 0.8
  entropy_coef: 0
