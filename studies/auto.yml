# AutoDQN with no settings, on other people's tasks of every kind. It needs the extras box2d, minatar and peers.
# All runs together take about nine hours of one core.
algos: {name: AutoDQN, algo: auto_dqn}
gym_packages: [minigrid, popgym]
seeds: [30, 31, 32]
n_timesteps: 100_000
evaluation: {points: 1, overestimation: false}
envs:
  # Vectors and grids
  - {env: CartPole-v1, n_timesteps: 30_000, <<: &classic {seeds: 10, evaluation: {points: 10, episodes: 3}}}
  - {env: Acrobot-v1, n_timesteps: 50_000, <<: *classic}
  - {env: MountainCar-v0, n_timesteps: 120_000, <<: *classic}
  - {env: LunarLander-v3, <<: *classic}
  - {env: Taxi-v4, n_timesteps: 150_000, <<: *classic}
  - {env: MiniGrid-DoorKey-5x5-v0, env_wrapper: &view minigrid.wrappers.ImgObsWrapper, <<: *classic}
  - env: MinAtar/Breakout-v1
    n_timesteps: 1_000_000
    env_kwargs: {max_episode_steps: 10_000} # the game has no limit, and a greedy evaluation might never end
    hyperparams: {n_envs: 8}
  # Pictures
  - {env: PongNoFrameskip-v4, n_timesteps: 250_000, evaluation: {final_episodes: 10}}
  # Hidden state
  - {env: popgym-PositionOnlyCartPoleEasy-v0, <<: &hidden {seeds: [30, 31, 32, 33, 34], hyperparams: {memory: true}}}
  - {env: popgym-NoisyPositionOnlyCartPoleEasy-v0, <<: *hidden}
  - {env: popgym-RepeatPreviousEasy-v0, <<: *hidden}
  - {env: popgym-RepeatFirstEasy-v0, <<: *hidden}
  - {env: LunarLanderNoVel-v3, <<: *hidden}
  - {env: LunarLander-v3, name: LunarLander-v3 with memory, <<: *hidden}
  - {env: popgym-CountRecallEasy-v0, n_timesteps: 500_000, hyperparams: {memory: true}}
  - env: MiniGrid-MemoryS7-v0
    n_timesteps: 500_000
    env_kwargs: {agent_view_size: 3}
    env_wrapper: *view
    hyperparams: {memory: true}
  # Continuous actions
  - {env: Hopper-v5, n_timesteps: 500_000}
  - {env: HalfCheetah-v5, n_timesteps: 1_000_000}
  # These five were chosen before any agent had run on them.
  - FrozenLake8x8-v1
  - {env: MiniGrid-LavaGapS6-v0, env_wrapper: *view}
  - {env: popgym-PositionOnlyPendulumEasy-v0, seeds: [40, 41, 42], hyperparams: {memory: true}}
  - {env: MountainCarContinuous-v0, seeds: [40, 41, 42]}
  - Reacher-v5
