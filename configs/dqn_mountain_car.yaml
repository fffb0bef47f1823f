env: MountainCar-v0
algorithm: dqn
total_steps: 300_000
network: { hidden: [64, 64], activation: relu }
normalize: { observations: true }
dqn:
  learning_rate: { from: 2.0e-3, to: 0 }
  double: true
  n_step: 3
