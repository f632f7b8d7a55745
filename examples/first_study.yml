# sb3-double study examples/first_study.yml --out runs --jobs 2
# sb3-double report runs
algos: [auto_dqn, double_dqn, dqn]
envs: CartPole-v1
seeds: 3
n_timesteps: 30_000
evaluation: {points: 6, episodes: 3}
