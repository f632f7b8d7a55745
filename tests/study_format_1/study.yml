# The file that made this folder. Models and logs are left out. Later releases must open it unchanged.
algos: double_dqn
envs: Corridor-v0
gym_packages: corridor_task
env_kwargs: {pay: 2}
seeds: 1
n_timesteps: 100
evaluation: {points: 2, episodes: 1, final_episodes: 2}
