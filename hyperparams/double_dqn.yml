# RL Zoo settings for DoubleDQN. What a block leaves out takes the agent's default (docs/agents.md).
# The other agents' files extend this one. A copy of it works anywhere, after -conf.

# The agent's own defaults. The policy follows from the kind of observation.
default:
  n_timesteps: 100_000

# Untuned. This block and the next three are for the textbook agent.
CartPole-v1:
  <<: &small_task
    <<: &textbook {standardize: false, layer_norm: false}
    batch_size: 64
    learning_starts: 1_000
    target_update_interval: 250
    exploration_fraction: 0.2
    exploration_final_eps: 0.05
  n_timesteps: 50_000
  buffer_size: 10_000
  policy: MlpPolicy
  learning_rate: lin_2e-3
  n_steps: 5

# Tuned, and shared by double_dqn, dh_ddql and dn_ddql.
Acrobot-v1:
  <<: *small_task
  n_timesteps: 100_000
  policy: MlpPolicy
  policy_kwargs: {net_arch: [128, 128]}
  n_envs: 8
  train_freq: 2 # steps of all 8 environments
  gradient_steps: 4
  learning_rate: lin_3e-3
  loss: huber
  batch_size: 128
  buffer_size: 20_000
  gamma: 0.98
  n_steps: 3
  exploration_fraction: 0.1
  exploration_final_eps: 0.1

# Tuned. Needs the box2d extra.
LunarLander-v3:
  <<: *small_task
  n_timesteps: 100_000
  policy: MlpPolicy
  policy_kwargs: {net_arch: [128, 128]}
  n_envs: 8
  train_freq: 2 # steps of all 8 environments
  gradient_steps: 4
  learning_rate: lin_2.5e-3
  loss: huber
  batch_size: 128
  buffer_size: 25_000
  gamma: 0.995
  n_steps: 3
  exploration_fraction: 0.3

# Tuned, and shared by double_dqn, dh_ddql and dn_ddql.
MountainCar-v0:
  <<: *small_task
  n_timesteps: 120_000
  policy: MlpPolicy
  normalize: {norm_obs: true, norm_reward: false} # the model needs the run's vecnormalize.pkl
  train_freq: 200
  gradient_steps: 50
  learning_rate: lin_4e-3
  buffer_size: 20_000
  n_steps: 15 # with 3, many seeds never find the goal
  target_update_interval: 600
  exploration_fraction: 0.02
  exploration_final_eps: 0.02

# Every MinAtar game; needs the minatar extra. Young and Tian's DQN, but with Adam and an update per 4 steps.
minatar:
  <<: *textbook
  n_timesteps: 1_000_000
  policy: CnnPolicy
  env_kwargs:
    max_episode_steps: 10_000 # the games have no limit, and a greedy evaluation might never end
  learning_rate: 2.5e-4
  batch_size: 32
  buffer_size: 100_000
  learning_starts: 5_000
  target_update_interval: 1_000
  train_freq: 4
  exploration_fraction: 0.1
  exploration_final_eps: 0.1

# Every Atari game, under v4 and v5 ids. Values: van Hasselt et al. 2016, untuned, which are DQN's.
atari:
  <<: *textbook
  n_timesteps: 50_000_000
  policy: CnnPolicy
  env_kwargs:
    frameskip: 1 # the wrapper skips
    repeat_action_probability: null # sticky actions: the id's own, 0 for v4 and 0.25 for v5
    full_action_space: false
    max_num_frames_per_episode: 108_000
  env_wrapper:
    - sb3_double.atari.AtariWrapper:
        frame_skip: 4
        noop_max: 30
        terminal_on_life_loss: true
        clip_reward: true
  frame_stack: 4
  buffer_size: 1_000_000
  batch_size: 32
  learning_starts: 50_000
  train_freq: 4
  target_update_interval: 10_000
  optimizer: rmsprop
  learning_rate: 2.5e-4
  optimizer_kwargs: {alpha: 0.95, centered: true, eps: 3.125e-3}
  loss: huber
  exploration_fraction: 0.02 # a million steps
  exploration_final_eps: 0.1
  evaluation_eps: 0.05
