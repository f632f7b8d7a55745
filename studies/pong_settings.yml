# No study: Tianshou's Pong settings, made to learn sooner. ε falls in 100,000 steps and not a million, returns have 5
# steps and not 3, the target follows every 200 updates and not 500, and the rate falls to 0 in place of a constant 1e-4.
atari:
  n_timesteps: 500_000
  policy: CnnPolicy
  standardize: false
  layer_norm: false
  policy_kwargs: {normalize_images: false} # pixels stay 0 to 255
  n_envs: 10
  env_kwargs: {frameskip: 1, repeat_action_probability: 0, full_action_space: false}
  env_wrapper: sb3_double.atari.AtariWrapper
  frame_stack: 4
  precision: bfloat16
  optimizer: adam
  optimizer_kwargs: {eps: 1.0e-8}
  learning_rate: lin_1.5e-4
  batch_size: 32
  buffer_size: 100_000
  learning_starts: 10_000
  train_freq: 1 # a step of all 10 environments
  gradient_steps: 1
  n_steps: 5
  target_update_interval: 2_000
  exploration_steps: 100_000
  exploration_final_eps: 0.01
