# RL Zoo settings for C51. A block here changes the block of that name in the shipped file that this one
# extends, and null leaves a setting to the agent. A copy of this file works anywhere, after -conf.

# Not tuned for this agent. The atoms span each task's returns.
extends: double_dqn

CartPole-v1:
  v_min: 0
  v_max: 100

Acrobot-v1:
  loss: null
  v_min: -50
  v_max: 0

LunarLander-v3:
  loss: null
  v_min: -250
  v_max: 250

MountainCar-v0:
  v_min: -100
  v_max: 0

# Values: Bellemare et al. 2017.
atari:
  optimizer: adam
  optimizer_kwargs: {eps: 3.125e-4}
  loss: null
  exploration_final_eps: 0.01
  evaluation_eps: 0.001
  v_min: -10
  v_max: 10
