env: MinAtar/Freeway-v1
env_options: { sticky_action_prob: 0, max_episode_steps: 2500 }
algorithm: pqn
total_steps: 1_500_000
num_envs: 128
normalize: {}
network: { conv: [{ filters: 16, kernel: 3 }], hidden: [128], activation: relu, layer_norm: true, precision: fast }
eval: { every: 500_000, episodes: 32 }
checkpoint: { every: 1_000_000 }
log: { every: 50_000 }
pqn:
  learning_rate: { from: 1.5e-3, to: 0 }
  minibatches: 32
