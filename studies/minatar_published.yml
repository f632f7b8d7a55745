# The DQN of Young and Tian (2019): all six actions, an update per step, and scores at the ε of training.
# Unlike theirs, its ε falls from the first step, not from the end of the warm-up, and episodes stop at 10,000 steps.
algos:
  name: DQN, published protocol
  algo: composed_dqn
envs: MinAtar/Breakout-v0
hyperparams:
  standardize: false
  layer_norm: false
  train_freq: 1
  loss: huber
  optimizer: rmsprop
  optimizer_kwargs: {alpha: 0.95, centered: true, eps: 0.01}
  max_grad_norm: .inf
seeds: 3
evaluation: {points: 5, epsilon: 0.1, final_episodes: 100, overestimation: false}
