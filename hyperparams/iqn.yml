# RL Zoo settings for IQN. A block here changes the block of that name in the shipped file that this one
# extends, and null leaves a setting to the agent. A copy of this file works anywhere, after -conf.

# Not tuned for this agent.
extends: double_dqn

Acrobot-v1: {loss: null}
LunarLander-v3: {loss: null}
atari: {loss: null}
