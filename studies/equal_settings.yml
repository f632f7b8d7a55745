# No study: the Zoo blocks that the overestimation studies give to every agent alike. Untuned.
default:
  n_timesteps: 20_000
  policy: MlpPolicy
  gamma: 0.95
  learning_rate: 1.0e-3
  batch_size: 32
  buffer_size: 20_000
  learning_starts: 500
  train_freq: 4
  target_update_interval: 100
  exploration_fraction: 0.5
  exploration_final_eps: 0.1

# The agents' defaults for small tasks, over half their usual budget.
CartPole-v1:
  n_timesteps: 50_000
  policy: MlpPolicy
  learning_rate: lin_2e-3
