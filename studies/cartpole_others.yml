# The other agents' shipped settings.
algos: [composed_dqn, dueling_dqn, clipped_double_dqn, c51, rainbow]
envs: CartPole-v1
seeds: 10
evaluation: {points: 10}
