# The other presets, with the settings that were tuned for classic.yml.
algos: [composed_dqn, dueling_dqn, clipped_double_dqn, c51, rainbow]
envs: [Acrobot-v1, MountainCar-v0, LunarLander-v3]
seeds: 10
evaluation: {points: 5, episodes: 3, overestimation: false}
