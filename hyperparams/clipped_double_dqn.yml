# RL Zoo settings for ClippedDoubleDQN. A block here changes the block of that name in the shipped file that this one
# extends, and null leaves a setting to the agent. A copy of this file works anywhere, after -conf.

# Not tuned for this agent. Atari's values are DQN's (Mnih et al. 2015).
extends: double_dqn

# With double_dqn's settings, this agent finds these two goals on only some seeds.
Acrobot-v1: {standardize: true, layer_norm: true}
MountainCar-v0: {longest_hold: 100, exploration_fraction: 0.2, exploration_final_eps: 0.05}
