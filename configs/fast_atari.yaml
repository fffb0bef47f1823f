# Needs the Python package with its `atari` extra. Choose a game with
# `--set env=gymnasium:ALE/Breakout-v5`.
env: gymnasium:ALE/Pong-v5
env_options: { frameskip: 1, obs_type: ram, repeat_action_probability: 0 }
wrappers:
  - keyfold.atari:Preprocessing: { screen_size: 42 }
  - ClipReward: { min_reward: -1, max_reward: 1 }
frame_stack: 4
algorithm: ppo
total_steps: 2_400_000
num_envs: 16
normalize: {}
network:
  conv:
    - { filters: 16, kernel: 4, stride: 2 }
    - { filters: 32, kernel: 4, stride: 2 }
    - { filters: 32, kernel: 3, stride: 2 }
  hidden: [256]
  activation: relu
  shared: all
  precision: fast
eval: { every: 400_000, episodes: 10 }
log: { every: 20_000 }
ppo:
  learning_rate: { from: 1.0e-3, to: 0 }
  optimizer: muon
  rollout_steps: 64
  epochs: 3
  minibatches: 4
  value_coef: 0.25
