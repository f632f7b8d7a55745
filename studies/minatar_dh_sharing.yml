# Does DH-DDQL do better when its heads share only the convolution? One tuning seed, so this is a hint.
algos: {name: "DH-DDQL, convolution shared", algo: dh_ddql, hyperparams: {shared_layers: extractor}}
envs: [MinAtar/Breakout-v1, MinAtar/Asterix-v1, MinAtar/SpaceInvaders-v1]
hyperparams: {n_envs: 20, train_freq: 1, gradient_steps: 5}
seeds: [1000]
evaluation: {points: 5}
