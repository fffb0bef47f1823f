# The settings of JaxMARL's feed-forward IPPO on simple spread.
env: Spread-v0
algorithm: ppo
total_steps: 1_000_000
num_envs: 16
normalize: {}
eval: { episodes: 0 }
checkpoint: { every: 0 }
ppo: { value_clip: 0.2, value_coef: 0.25 }
