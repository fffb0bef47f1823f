env: CartPole-v1
algorithm: reinforce
total_steps: 500_000
num_envs: 8
normalize: {}
reinforce:
  learning_rate: { from: 5.0e-3, to: 0 }
  rollout_steps: 256
