# The Zoo's DQN, with the settings and the budget that were tuned for each task, on the episodes of auto.yml.
algos: {name: The Zoo's DQN, algo: dqn}
envs: [CartPole-v1, Acrobot-v1, MountainCar-v0, LunarLander-v3]
seeds: 3
evaluation: {points: 10, episodes: 3, overestimation: false}
