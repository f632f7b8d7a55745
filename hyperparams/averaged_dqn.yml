# RL Zoo settings for AveragedDQN. A block here changes the block of that name in the shipped file that this one
# extends, and null leaves a setting to the agent. A copy of this file works anywhere, after -conf.

# Not tuned for this agent.
extends: double_dqn
