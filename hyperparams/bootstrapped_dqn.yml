# RL Zoo settings for BootstrappedDQN. A block here changes the block of that name in the shipped file that this one
# extends, and null leaves a setting to the agent. A copy of this file works anywhere, after -conf.

# Not tuned for this agent.
extends: double_dqn

# Each episode's member explores, so there is no ε.
CartPole-v1: &without_epsilon {exploration_fraction: null, exploration_final_eps: null}
Acrobot-v1: *without_epsilon
LunarLander-v3: *without_epsilon
MountainCar-v0: *without_epsilon
minatar: {<<: *without_epsilon, shared_layers: extractor}
atari: {<<: *without_epsilon, shared_layers: extractor}
