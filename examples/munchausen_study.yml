# sb3-double study examples/munchausen_study.yml --out runs --jobs 2
# sb3-double report runs
algos:
  - {name: Double DQN, algo: double_dqn}
  - name: Munchausen
    algo: double_dqn
    hyperparams: {objective: munchausen.Munchausen}
    sweep: {objective_kwargs.alpha: [0, 0.5, 0.9, 1]}
envs: CartPole-v1
seeds: 6
n_timesteps: 15_000
hyperparams: {n_steps: 1, standardize: true, layer_norm: inner, target_update_interval: 100}
evaluation: {points: 5, episodes: 5, final_episodes: 10, overestimation: false}
