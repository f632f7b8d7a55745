# RL Zoo settings for DHDDQL. A block here changes the block of that name in the shipped file that this one
# extends, and null leaves a setting to the agent. A copy of this file works anywhere, after -conf.

# Acrobot and MountainCar were tuned for double_dqn, dh_ddql and dn_ddql together.
extends: double_dqn

# Tuned, and shared by dh_ddql and dn_ddql.
LunarLander-v3:
  n_steps: 5
  target_update_interval: 400
  exploration_fraction: 0.7 # with less, many seeds learn to hover

# Starting values for DDQL, unconfirmed against its paper.
atari:
  env_kwargs:
    full_action_space: true
  env_wrapper:
    - sb3_double.atari.AtariWrapper:
        frame_skip: 4
        noop_max: 30
        terminal_on_life_loss: false
        clip_reward: true
  train_freq: 8
  target_update_interval: 60_000
  optimizer: adam
  learning_rate: 6.25e-5
  optimizer_kwargs: {eps: 1.5e-4}
  loss: null
  evaluation_eps: 0.001
