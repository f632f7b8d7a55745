# The four target rules in equal wall time. Each budget is DQN's, times the agent's relative speed on roulette.
# On the grid the double agents lose less speed, so there they get a little less time than DQN.
algos:
  - {name: DQN, algo: composed_dqn, n_timesteps: 20_000}
  - {name: Double DQN, algo: double_dqn, n_timesteps: 19_200}
  - {name: DH-DDQL, algo: dh_ddql, n_timesteps: 15_800}
  - {name: DN-DDQL, algo: dn_ddql, n_timesteps: 15_400}
envs: [NoisyGrid-v0, Roulette-v0]
conf: equal_settings.yml
seeds: 10
evaluation: {points: 1}
