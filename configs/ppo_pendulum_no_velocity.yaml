env: PendulumNoVel-v1
algorithm: ppo
total_steps: 500_000
num_envs: 32
network: { hidden: [32], gru: 32 }
normalize: { observations: true, rewards: true }
ppo:
  learning_rate: { from: 3.0e-3, to: 0 }
  rollout_steps: 32
  gamma: 0.9
  entropy_coef: 0
