# The shipped settings. classic_dqn.yml has the baseline, which is scored on the same episodes.
algos: [double_dqn, dh_ddql, dn_ddql]
envs: [Acrobot-v1, MountainCar-v0, LunarLander-v3]
seeds: 10
evaluation: {points: 5, episodes: 3, overestimation: false}
