# The shipped settings beside the Zoo's tuned DQN.
algos: [dqn, double_dqn, dh_ddql, dn_ddql, composed_dqn, dueling_dqn, clipped_double_dqn, c51, rainbow]
envs: CartPole-v1
seeds: 10
n_timesteps: 50_000
evaluation: {points: 10}
