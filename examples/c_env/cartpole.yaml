# Build libcartpole.so first, as cartpole.c says. The path is relative to this file.
env: c:./libcartpole.so
env_options: { gravity: 9.8 }
algorithm: ppo
total_steps: 150_000
num_envs: 16
normalize: {}
ppo:
  learning_rate: { from: 1.0e-3, to: 0 }
  rollout_steps: 32
  epochs: 8
  minibatches: 4
