# The Zoo's DQN with its tuned settings and budgets, on the episodes of auto.yml, for the curves in the README.
algos: {name: The Zoo's DQN, algo: dqn}
envs: [CartPole-v1, MountainCar-v0]
seeds: 3
evaluation: {points: 10, episodes: 3, overestimation: false}
