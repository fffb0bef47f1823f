env: FrozenLake-v1
algorithm: dqn
total_steps: 150_000
normalize: {}
network: { hidden: [64], activation: relu }
dqn:
  learning_rate: { from: 2.0e-3, to: 0 }
  double: true
