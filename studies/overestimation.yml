# Bias and return with all other settings equal. An agent with two minibatches has twice as many in equal steps,
# so the variants with 2 updates compare at equal minibatches.
algos:
  - {name: DQN, algo: composed_dqn}
  - {name: Double DQN, algo: double_dqn}
  - {name: DH-DDQL, algo: dh_ddql}
  - {name: DN-DDQL, algo: dn_ddql}
  - {name: Clipped double, algo: clipped_double_dqn}
  - {name: "DH-DDQL, two buffers", algo: dh_ddql, hyperparams: {partition: transition}}
  - {name: "DN-DDQL, two buffers", algo: dn_ddql, hyperparams: {partition: transition}}
  - {name: "DQN, 2 updates", algo: composed_dqn, hyperparams: {gradient_steps: 2}}
  - {name: "Double DQN, 2 updates", algo: double_dqn, hyperparams: {gradient_steps: 2}}
envs: [NoisyGrid-v0, Roulette-v0, CartPole-v1]
conf: equal_settings.yml
seeds: 10
evaluation: {points: 10}
