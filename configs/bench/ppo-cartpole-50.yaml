# The `ppo-cartpole-50` workload of benches/peers/workloads.json.
env: CartPole-v1
algorithm: ppo
total_steps: 300_000
num_envs: 5
normalize: {}
network: { hidden: [50, 50], activation: tanh }
eval: { every: 0, episodes: 20 }
checkpoint: { every: 0 }
ppo:
  learning_rate: 2.5e-4
  rollout_steps: 100
  epochs: 4
  minibatches: 4
  gamma: 0.99
  gae_lambda: 0.95
  clip: 0.2
  entropy_coef: 0.01
  value_coef: 0.5
  max_grad_norm: 0.5
