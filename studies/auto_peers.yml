# SB3's PPO and DQN with no settings, on the tasks and episodes of auto.yml.
algos:
  - {name: PPO, algo: ppo}
  - {name: SB3's DQN, algo: dqn}
conf: bare_settings.yml
envs:
  - {env: CartPole-v1, n_timesteps: 30_000}
  - {env: Acrobot-v1, n_timesteps: 50_000}
  - {env: MountainCar-v0, n_timesteps: 120_000}
  - {env: LunarLander-v3, n_timesteps: 100_000}
  - {env: Taxi-v4, n_timesteps: 150_000}
  - {env: MiniGrid-DoorKey-5x5-v0, n_timesteps: 100_000, env_wrapper: minigrid.wrappers.ImgObsWrapper}
gym_packages: minigrid
seeds: 3
evaluation: {points: 10, episodes: 3, overestimation: false}
