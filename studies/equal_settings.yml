# No study: the Zoo blocks that the overestimation studies give to every agent alike. Untuned.
default:
  <<: &textbook {standardize: false, layer_norm: false}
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

CartPole-v1:
  <<: *textbook
  n_timesteps: 50_000
  policy: MlpPolicy
  learning_rate: lin_2e-3
  batch_size: 64
  buffer_size: 10_000
  learning_starts: 1_000
  target_update_interval: 250
  exploration_fraction: 0.2
  exploration_final_eps: 0.05
