# sb3-double study examples/study.yml --out runs --jobs 2
# sb3-double report runs
algos: [dqn, double_dqn, dn_ddql]
envs: [CartPole-v1, Acrobot-v1]
seeds: 10
n_timesteps: 1e5
