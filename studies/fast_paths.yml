# Compiled and bfloat16 runs still learn.
algos:
  - {name: plain, algo: double_dqn}
  - {name: compiled, algo: double_dqn, hyperparams: {compile: true}}
  - {name: bfloat16, algo: double_dqn, hyperparams: {precision: bfloat16}}
envs: CartPole-v1
seeds: 5
evaluation: {points: 5, overestimation: false}
