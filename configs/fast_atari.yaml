# Needs the Python package with its `atari` extra. Choose a game with
# `--set env=gymnasium:ALE/Breakout-v5`.
env: gymnasium:ALE/Pong-v5
env_options: { frameskip: 1, obs_type: ram, repeat_action_probability: 0 }
wrappers:
  - keyfold.atari:Preprocessing: { screen_size: 42 }
  - ClipReward: { min_reward: -1, max_reward: 1 }
frame_stack: 4
algorithm: dqn
total_steps: 1_000_000
num_envs: 16
normalize: {}
network:
  conv:
    - { filters: 16, kernel: 4, stride: 2 }
    - { filters: 32, kernel: 4, stride: 2 }
    - { filters: 32, kernel: 3, stride: 2 }
  hidden: [256]
  activation: relu
  precision: fast
eval: { every: 200_000, episodes: 10 }
log: { every: 20_000 }
dqn:
  learning_rate: { from: 5.0e-4, to: 1.0e-4 }
  optimizer: muon
  # Muon's cost does not depend on the batch, so a few large updates are cheaper than many small ones.
  batch_size: 128
  train_every: 32
  buffer_size: 200_000
  warmup_steps: 10_000
  target_every: 2_000
  n_step: 5
  epsilon: { from: 1, to: 0.01, over: 0.05 }
