# DQN with the standard Atari network. It has never been trained to its end, which takes hours.
# Needs the Python package with its `atari` extra. Choose a game with
# `--set env=gymnasium:ALE/Breakout-v5`.
env: gymnasium:ALE/Pong-v5
env_options: { frameskip: 1, obs_type: ram }
wrappers:
  - keyfold.atari:Preprocessing
  - ClipReward: { min_reward: -1, max_reward: 1 }
frame_stack: 4
algorithm: dqn
total_steps: 10_000_000
num_envs: 1
normalize: {}
network:
  conv:
    - { filters: 32, kernel: 8, stride: 4 }
    - { filters: 64, kernel: 4, stride: 2 }
    - { filters: 64, kernel: 3 }
  hidden: [512]
  activation: relu
  init: uniform
eval: { every: 500_000, episodes: 10 }
log: { every: 20_000 }
dqn:
  learning_rate: 1.0e-4
  batch_size: 32
  buffer_size: 1_000_000
  warmup_steps: 80_000
  train_every: 4
  target_every: 1_000
  epsilon: { from: 1, to: 0.01, over: 0.1 }
