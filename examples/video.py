"""Assess a trained agent, and film it."""

from sb3_double import DNDDQL

model = DNDDQL("MlpPolicy", "CartPole-v1", seed=0).learn()
print(model.assess())
model.record("cartpole.gif")
