# The `dqn-cartpole` workload of benches/peers/workloads.json.
env: CartPole-v1
algorithm: dqn
total_steps: 200_000
num_envs: 1
normalize: {}
network: { hidden: [120, 84], activation: relu, init: uniform }
eval: { every: 0, episodes: 20 }
checkpoint: { every: 0 }
dqn:
  learning_rate: 2.5e-4
  batch_size: 128
  warmup_steps: 10_000
  buffer_size: 10_000
  train_every: 10
  target_every: 500
  gamma: 0.99
  huber_delta: null
  max_grad_norm: null
  epsilon: { from: 1, to: 0.05, over: 0.5 }
