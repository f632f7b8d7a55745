# The shipped settings beside the Zoo's tuned DQN, whose runs take the longest. All are scored on the same final episodes.
algos:
  - {algo: dqn, evaluation: {episodes: 10, overestimation: true}}
  - double_dqn
  - dh_ddql
  - dn_ddql
  - composed_dqn
  - dueling_dqn
  - clipped_double_dqn
  - c51
  - rainbow
envs: [Acrobot-v1, MountainCar-v0, LunarLander-v3]
seeds: 10
evaluation: {points: 5, episodes: 3, overestimation: false}
