env: ConnectFour-v0
algorithm: ppo
total_steps: 16_000_000
num_envs: 256
normalize: {}
network: { hidden: [256, 128], activation: relu, shared: all }
self_play: { pool: 16, every: 200_000 }
eval: { every: 2_000_000, episodes: 200 }
checkpoint: { every: 4_000_000 }
log: { every: 200_000 }
ppo:
  learning_rate: { from: 1.0e-3, to: 0 }
  rollout_steps: 16
  epochs: 1
  minibatches: 4
  gamma: 1
  gae_lambda: 0.7
  entropy_coef: 0.05
