# Rainbow beside the agents of minatar.yml.
algos: {name: Rainbow, algo: rainbow}
envs: MinAtar/Breakout-v1
hyperparams: {n_envs: 20, train_freq: 1, gradient_steps: 5}
seeds: 5
evaluation: {points: 5}
