env: TicTacToe-v0
algorithm: ppo
total_steps: 6_000_000
num_envs: 128
normalize: {}
network: { hidden: [128, 128], activation: relu, shared: all }
self_play: { pool: 16, every: 50_000 }
eval: { every: 500_000, episodes: 200 }
checkpoint: { every: 1_000_000 }
log: { every: 50_000 }
ppo:
  learning_rate: { from: 4.0e-3, to: 0 }
  optimizer: muon
  rollout_steps: 16
  epochs: 2
  minibatches: 4
  gamma: 1
  gae_lambda: 0.7
  # Much exploration brings up the positions that a perfect opponent can lead to.
  entropy_coef: 0.3
