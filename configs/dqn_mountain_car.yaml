env: MountainCar-v0
algorithm: dqn
total_steps: 300_000
num_envs: 1
network: { hidden: [64, 64], activation: relu }
normalize: { observations: true, rewards: true }
dqn:
  learning_rate: { from: 4.0e-3, to: 0 }
  double: true
  n_step: 20
  train_every: 200
  gradient_steps: 32
  epsilon: 0.01
  buffer_size: 50_000
  target_every: 2_000
  dueling: true
  gamma: 0.995
