# PQN with the standard Atari network. It has never been trained to its end, which takes hours.
# Needs the Python package with its `atari` extra. Choose a game with
# `--set env=gymnasium:ALE/Breakout-v5`.
env: gymnasium:ALE/Pong-v5
env_options: { frameskip: 1, obs_type: ram }
wrappers:
  - keyfold.atari:Preprocessing
  - ClipReward: { min_reward: -1, max_reward: 1 }
frame_stack: 4
algorithm: pqn
total_steps: 10_000_000
num_envs: 128
normalize: {}
network:
  conv:
    - { filters: 32, kernel: 8, stride: 4 }
    - { filters: 64, kernel: 4, stride: 2 }
    - { filters: 64, kernel: 3 }
  hidden: [512]
  activation: relu
  layer_norm: true
eval: { every: 500_000, episodes: 10 }
log: { every: 20_000 }
pqn:
  learning_rate: 2.5e-4
  rollout_steps: 32
  epochs: 2
  minibatches: 32
  lambda: 0.65
  epsilon: { from: 1, to: 0.001, over: 0.1 }
