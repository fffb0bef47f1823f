env: ConnectFour-v0
algorithm: ppo
total_steps: 10_000_000
num_envs: 256
normalize: {}
# Every line of four fits in a 4 x 4 filter.
network: { conv: [{ filters: 64, kernel: 4 }], hidden: [96], activation: relu, shared: all, precision: fast }
self_play: { pool: 16, every: 200_000 }
eval: { every: 2_000_000, episodes: 200 }
checkpoint: { every: 2_000_000 }
log: { every: 50_000 }
ppo:
  learning_rate: { from: 5.0e-3, to: 0 }
  optimizer: muon
  rollout_steps: 16
  epochs: 2
  minibatches: 4
  gamma: 1
  gae_lambda: 0.7
  entropy_coef: 0.12
