"""Train AutoDQN on CartPole, whose best score is 500, and assess it."""

from sb3_double import AutoDQN

model = AutoDQN("MlpPolicy", "CartPole-v1", seed=0).learn(30_000, progress_bar=True)
print(model.assess())
