# DH-DDQL with heads that share only the convolution, beside the agents of minatar.yml. Chosen on seed 1000.
algos: {name: "DH-DDQL, convolution shared", algo: dh_ddql, hyperparams: {shared_layers: extractor}}
envs: [MinAtar/Breakout-v1, MinAtar/Asterix-v1, MinAtar/SpaceInvaders-v1]
hyperparams: {n_envs: 20, train_freq: 1, gradient_steps: 5}
seeds: 5
evaluation: {points: 5}
