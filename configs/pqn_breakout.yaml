env: MinAtar/Breakout-v1
env_options: { sticky_action_prob: 0, max_episode_steps: 1000 }
algorithm: pqn
total_steps: 4_000_000
num_envs: 128
normalize: {}
network: { conv: [{ filters: 16, kernel: 3 }], hidden: [128], activation: relu, layer_norm: true }
eval: { every: 500_000, episodes: 32 }
checkpoint: { every: 1_000_000 }
log: { every: 50_000 }
pqn:
  learning_rate: { from: 3.0e-3, to: 0 }
  optimizer: { adam: { weight_decay: 0.1 } }
  epochs: 1
  minibatches: 32
