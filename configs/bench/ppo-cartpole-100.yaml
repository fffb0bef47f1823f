# The `ppo-cartpole-100` workload of benches/peers/workloads.json.
env: CartPole-v1
algorithm: ppo
total_steps: 200_000
num_envs: 7
normalize: {}
network: { hidden: [100, 100], activation: tanh }
eval: { every: 0, episodes: 20 }
checkpoint: { every: 0 }
ppo:
  learning_rate: 2.5e-4
  rollout_steps: 39
  epochs: 4
  minibatches: 3
  gamma: 0.99
  gae_lambda: 0.95
  clip: 0.2
  entropy_coef: 0.01
  value_coef: 0.5
  max_grad_norm: 0.5
