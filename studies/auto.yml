# AutoDQN with no settings, on small tasks. MiniGrid needs the peers extra, and LunarLander the box2d extra.
algos: {name: AutoDQN, algo: auto_dqn}
envs:
  - {env: CartPole-v1, n_timesteps: 30_000}
  - {env: Acrobot-v1, n_timesteps: 50_000}
  - {env: MountainCar-v0, n_timesteps: 120_000}
  - {env: LunarLander-v3, n_timesteps: 100_000}
  - {env: Taxi-v4, n_timesteps: 150_000}
  - {env: MiniGrid-DoorKey-5x5-v0, n_timesteps: 100_000, env_wrapper: minigrid.wrappers.ImgObsWrapper}
gym_packages: minigrid
seeds: 10
evaluation: {points: 10, episodes: 3, overestimation: false}
