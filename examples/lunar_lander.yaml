# RL Zoo's settings. It needs the Python package, and `pip install "gymnasium[box2d]"`.
env: gymnasium:LunarLander-v3
algorithm: ppo
total_steps: 1_000_000
num_envs: 16
normalize: {}
eval: { every: 250_000, episodes: 20 }
ppo:
  learning_rate: 3.0e-4
  rollout_steps: 1024
  minibatches: 256
  gamma: 0.999
  gae_lambda: 0.98
