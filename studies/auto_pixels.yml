# AutoDQN with no settings, on grids and pictures. MinAtar needs the minatar extra.
algos: {name: AutoDQN, algo: auto_dqn}
envs:
  - {env: PongNoFrameskip-v4, n_timesteps: 250_000}
  # These games have no time limit, and a greedy evaluation might never end.
  - {env: MinAtar/Breakout-v1, <<: &minatar {n_timesteps: 1_000_000, env_kwargs: {max_episode_steps: 10_000}}}
  - {env: MinAtar/Asterix-v1, <<: *minatar}
  - {env: MinAtar/SpaceInvaders-v1, <<: *minatar}
  - {env: BreakoutNoFrameskip-v4, n_timesteps: 500_000}
seeds: 3
evaluation: {points: 2, episodes: 2, final_episodes: 10, overestimation: false}
