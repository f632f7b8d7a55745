# AutoDQN without each of its ingredients, on the episodes of auto.yml.
algos:
  - {name: AutoDQN, algo: auto_dqn}
  - {name: no held exploration, algo: auto_dqn, hyperparams: {longest_hold: 1}}
  - {name: stuck holds go on, algo: auto_dqn, hyperparams: {end_stuck_holds: false}}
  - {name: one-step returns, algo: auto_dqn, hyperparams: {n_steps: 1}}
  - {name: no dueling, algo: auto_dqn, hyperparams: {dueling: false}}
  - {name: no double target, algo: auto_dqn, hyperparams: {selector: target}}
  - {name: whole run in the buffer, algo: auto_dqn, hyperparams: {buffer_fraction: 1}}
  - {name: width 64, algo: auto_dqn, hyperparams: {width: 64}}
envs:
  - {env: MountainCar-v0, n_timesteps: 120_000}
  - {env: LunarLander-v3, n_timesteps: 100_000}
  - {env: Taxi-v4, n_timesteps: 150_000}
seeds: 3
evaluation: {points: 10, episodes: 3, overestimation: false}
