# PPO with the standard Atari network. It has never been trained to its end, which takes hours.
# Needs the Python package with its `atari` extra. Choose a game with
# `--set env=gymnasium:ALE/Breakout-v5`.
env: gymnasium:ALE/Pong-v5
env_options: { frameskip: 1, obs_type: ram }
wrappers:
  - keyfold.atari:Preprocessing
  - ClipReward: { min_reward: -1, max_reward: 1 }
frame_stack: 4
algorithm: ppo
total_steps: 10_000_000
num_envs: 16
normalize: {}
network:
  conv:
    - { filters: 32, kernel: 8, stride: 4 }
    - { filters: 64, kernel: 4, stride: 2 }
    - { filters: 64, kernel: 3 }
  hidden: [512]
  activation: relu
  shared: all
eval: { every: 500_000, episodes: 10 }
log: { every: 20_000 }
ppo:
  learning_rate: { from: 2.5e-4, to: 0 }
  optimizer: { adam: { epsilon: 1.0e-5 } }
  rollout_steps: 128
  epochs: 3
  minibatches: 8
  gamma: 0.99
  gae_lambda: 0.95
  clip: 0.2
  value_clip: 0.2
  entropy_coef: 0.01
  value_coef: 0.25
  max_grad_norm: 0.5
