# Every cure for overestimation, with all other settings equal. examples/figure_cures.py draws the results.
# Their times are of two runs at once on two cores. Breakout needs the minatar extra, and has not been run.
algos:
  - {name: DQN, algo: composed_dqn}
  - {name: Double DQN, algo: double_dqn}
  - {name: DN-DDQL, algo: dn_ddql}
  - {name: Clipped double, algo: clipped_double_dqn}
  - {name: Maxmin, algo: maxmin_dqn}
  - {name: Averaged, algo: averaged_dqn}
  - {name: EBQL, algo: ebql}
  - {name: REDQ, algo: composed_dqn, hyperparams: {n_estimators: 10, shared_batch: true, target_rule: redq}}
  - {name: Bootstrapped, algo: bootstrapped_dqn}
  - {name: IQN, algo: iqn}
envs:
  - NoisyGrid-v0
  - Roulette-v0
  - env: MinAtar/Breakout-v1
    seeds: 3
    n_timesteps: 100_000
    env_kwargs: {max_episode_steps: 10_000} # the game has no limit, and a greedy evaluation might never end
    hyperparams: {policy: CnnPolicy, gamma: 0.99, learning_rate: 5.0e-4, buffer_size: 100_000, target_update_interval: 500}
conf: equal_settings.yml
seeds: 10
evaluation: {points: 1}
