env: python:reach:Reach
algorithm: ppo
total_steps: 200_000
num_envs: 8
eval:
  every: 5_000
  episodes: 50
  env_options: { level: 5 }   # the hardest, wherever training has got to
  metric: eval/success_rate
ppo: { learning_rate: 1.0e-3, gamma: 0.95 }
