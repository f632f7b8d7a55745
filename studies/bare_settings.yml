# No study: a Zoo file that leaves every setting to the algorithm.
default: {policy: MlpPolicy, n_timesteps: 100_000}
