env: CartPole-v1
algorithm: ppo
total_steps: 150_000
num_envs: 16
normalize: {}
ppo:
  learning_rate: { from: 1.0e-3, to: 0 }
  rollout_steps: 32
  epochs: 8
  minibatches: 4
