# RL Zoo settings for Rainbow. A block here changes the block of that name in the shipped file that this one
# extends, and null leaves a setting to the agent. A copy of this file works anywhere, after -conf.

# Not tuned for this agent. Noisy layers take the place of ε.
extends: c51

CartPole-v1:
  <<: &no_epsilon {exploration_fraction: null, exploration_final_eps: null}
  n_steps: 3

Acrobot-v1:
  <<: *no_epsilon

LunarLander-v3:
  <<: *no_epsilon

# Noise alone finds the goal on only some seeds, so this block holds random actions too.
MountainCar-v0:
  longest_hold: 100
  exploration_fraction: 0.2
  exploration_final_eps: 0.05
  v_max: 100 # so that values start near 0, above every return
  noisy_sigma: 0.02

minatar:
  <<: *no_epsilon

# Values: Hessel et al. 2018.
atari:
  <<: *no_epsilon
  learning_starts: 20_000
  target_update_interval: 8_000
  learning_rate: 6.25e-5
  optimizer_kwargs: {eps: 1.5e-4}
