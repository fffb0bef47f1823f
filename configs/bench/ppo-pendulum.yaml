# The `ppo-pendulum` workload of benches/peers/workloads.json.
env: Pendulum-v1
algorithm: ppo
total_steps: 303_104
num_envs: 4
network: { hidden: [64, 64], activation: relu }
normalize: { actions: false }
eval: { every: 0, episodes: 20 }
checkpoint: { every: 0 }
ppo:
  learning_rate: 1.0e-3
  rollout_steps: 1024
  epochs: 2
  minibatches: 16
  gamma: 0.9
  gae_lambda: 0.95
  clip: 0.2
  entropy_coef: 0
  value_coef: 0.5
  max_grad_norm: null
