# The `ppo-breakout` workload of benches/peers/workloads.json.
env: MinAtar/Breakout-v1
env_options: { sticky_action_prob: 0, max_episode_steps: 1000 }
algorithm: ppo
total_steps: 163_840
num_envs: 64
normalize: {}
network: { conv: [{ filters: 16, kernel: 3 }], hidden: [128], activation: relu, shared: none }
eval: { every: 0, episodes: 20 }
checkpoint: { every: 0 }
ppo:
  learning_rate: 5.0e-4
  rollout_steps: 128
  epochs: 4
  minibatches: 8
  gamma: 0.999
  gae_lambda: 0.95
  clip: 0.2
  entropy_coef: 0.01
  value_coef: 0.5
  max_grad_norm: 0.5
