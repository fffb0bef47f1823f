env: CliffWalking-v1
env_options: { max_episode_steps: 200 }
algorithm: dqn
total_steps: 100_000
normalize: {}
network: { hidden: [64], activation: relu }
dqn:
  learning_rate: { from: 2.0e-3, to: 0 }
  double: true
  epsilon: { from: 1, to: 0.05, over: 0.5 }
  gamma: 0.95
  target_every: 200
