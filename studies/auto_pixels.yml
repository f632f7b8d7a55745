# AutoDQN with no settings, on Atari.
algos: {name: AutoDQN, algo: auto_dqn}
envs:
  - {env: PongNoFrameskip-v4, n_timesteps: 250_000}
  - {env: BreakoutNoFrameskip-v4, n_timesteps: 500_000}
seeds: 3
evaluation: {points: 2, episodes: 2, final_episodes: 10, overestimation: false}
