# One change at a time, on the cheapest task. The rules are named "selector/evaluator".
algos:
  - {name: DN-DDQL, algo: dn_ddql}
  - {name: 2 online/target, algo: dn_ddql, hyperparams: {selector: online}}
  - {name: 2 target/online, algo: dn_ddql, hyperparams: {evaluator: online}}
  - {name: 2 online/online, algo: dn_ddql, hyperparams: {selector: online, evaluator: online}}
  - {name: 1 target/target, algo: composed_dqn}
  - {name: 1 online/target, algo: composed_dqn, hyperparams: {selector: online}}
  - {name: 1 target/online, algo: composed_dqn, hyperparams: {evaluator: online}}
  - {name: 1 online/online, algo: composed_dqn, hyperparams: {selector: online, evaluator: online}}
  - {name: Huber, algo: dn_ddql, hyperparams: {loss: huber}}
  - {name: RMSprop, algo: dn_ddql, hyperparams: {optimizer: rmsprop}}
  - {name: RMSprop and Huber, algo: dn_ddql, hyperparams: {optimizer: rmsprop, loss: huber}}
  - {name: independent start, algo: dn_ddql, hyperparams: {identical_init: false}}
  - {name: half the updates, algo: dn_ddql, hyperparams: {train_freq: 8}}
  - {name: twice the updates, algo: dn_ddql, hyperparams: {train_freq: 2}}
  - {name: target every 20, algo: dn_ddql, hyperparams: {target_update_interval: 20}}
  - {name: target every 500, algo: dn_ddql, hyperparams: {target_update_interval: 500}}
envs: NoisyGrid-v0
conf: equal_settings.yml
seeds: 10
evaluation: {points: 10}
