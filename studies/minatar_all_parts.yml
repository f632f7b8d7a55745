# Do the agents with every part switched on learn from grids? One seed each, so this is no comparison.
algos:
  - rainbow
  - name: dn_ddql, all parts
    algo: dn_ddql
    hyperparams:
      dueling: true
      prioritized: true
      n_steps: 3
      n_atoms: 51
      noisy: true
      exploration_final_eps: 0
envs: MinAtar/Breakout-v1
seeds: 1
n_timesteps: 250_000
evaluation: {points: 10}
