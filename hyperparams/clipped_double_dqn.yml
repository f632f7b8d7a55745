# RL Zoo settings for ClippedDoubleDQN. A block here changes the block of that name in the shipped file that this one
# extends, and null leaves a setting to the agent. A copy of this file works anywhere, after -conf.

# Not tuned for this agent. Atari's values are DQN's (Mnih et al. 2015).
extends: double_dqn

# The textbook agent finds the goal on only some seeds.
Acrobot-v1: {standardize: true, layer_norm: true}
