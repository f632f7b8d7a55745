# Does Double DQN gain from an older target, which shares fewer errors with the online network? One tuning seed.
algos: {name: "Double DQN, slow target", algo: double_dqn, hyperparams: {target_update_interval: 4_000}}
envs: [MinAtar/Breakout-v1, MinAtar/Asterix-v1, MinAtar/SpaceInvaders-v1]
hyperparams: {n_envs: 20, train_freq: 1, gradient_steps: 5}
seeds: [1000]
evaluation: {points: 5}
