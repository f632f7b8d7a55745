# AutoDQN with no settings, on eight games at once. This needs the minatar extra.
algos: {name: AutoDQN, algo: auto_dqn}
envs:
  # These games have no time limit, and a greedy evaluation might never end.
  - {env: MinAtar/Breakout-v1, <<: &game {n_timesteps: 1_000_000, env_kwargs: {max_episode_steps: 10_000}}}
  - {env: MinAtar/Asterix-v1, <<: *game}
  - {env: MinAtar/SpaceInvaders-v1, <<: *game}
hyperparams: {n_envs: 8}
seeds: 4
evaluation: {points: 2, episodes: 2, overestimation: false}
