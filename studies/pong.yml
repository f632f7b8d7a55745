# Do the agents learn from pixels? One seed each, so this is no comparison. DDQL's steps cost more, so it gets fewer.
algos:
  - double_dqn
  - {algo: dh_ddql, n_timesteps: 400_000}
  - {algo: dn_ddql, n_timesteps: 400_000}
envs: PongNoFrameskip-v4
seeds: 1
conf: pong_settings.yml
evaluation: {points: 10, episodes: 2, overestimation: false}
