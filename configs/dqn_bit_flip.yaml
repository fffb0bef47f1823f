env: BitFlip-v0
algorithm: dqn
total_steps: 200_000
normalize: {}
network: { hidden: [256], activation: relu, init: uniform }
eval: { episodes: 100 }
dqn:
  learning_rate: { from: 2.0e-3, to: 0 }
  gamma: 0.9
  target_every: 1_000
  epsilon: { from: 1, to: 0.1, over: 0.1 }
  hindsight: { goals: 4, strategy: future }
