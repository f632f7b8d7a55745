# The four target rules with equal, untuned settings: the shipped block, collected from 20 environments at once.
# Rainbow has been run on Breakout only.
# results/minatar_curves.csv has every evaluation point, from which the manual takes its scores at equal wall time.
algos:
  - {name: DQN, algo: composed_dqn}
  - {name: Double DQN, algo: double_dqn}
  - {name: DH-DDQL, algo: dh_ddql}
  - {name: DN-DDQL, algo: dn_ddql}
  - {name: "DH-DDQL, all layers shared", algo: dh_ddql, hyperparams: {shared_layers: all}}
  - {name: Rainbow, algo: rainbow}
envs: [MinAtar/Breakout-v1, MinAtar/Asterix-v1, MinAtar/SpaceInvaders-v1]
hyperparams: {n_envs: 20, train_freq: 1, gradient_steps: 5} # an update per 4 steps
seeds: 5
evaluation: {points: 5}
