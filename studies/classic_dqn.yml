# The Zoo's tuned DQN, as the baseline of classic.yml. Its runs take the longest, so they have their own file.
algos: dqn
envs: [Acrobot-v1, MountainCar-v0, LunarLander-v3]
seeds: 10
evaluation: {points: 5}
