env: CartPoleNoVel-v1
algorithm: pqn
total_steps: 1_000_000
num_envs: 32
network: { hidden: [32], gru: 32, layer_norm: true }
normalize: { observations: true, rewards: true }
pqn:
  learning_rate: { from: 3.0e-3, to: 0 }
  epochs: 4
  lambda: 0.9
  epsilon: { from: 1, to: 0.4, over: 0.2 }
