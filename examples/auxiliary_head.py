"""An auxiliary head, which predicts each action's reward from the last hidden layer."""

import torch as th
from torch import Tensor, nn

from sb3_double import DNDDQL, Objective, Sizes, Step


class RewardHead(Objective):
    recordable = True

    def __init__(self, weight: float = 1.0) -> None:
        super().__init__()
        self.weight = weight

    def build(self, sizes: Sizes) -> None:
        self.heads = nn.ModuleList(nn.Linear(sizes.n_features, sizes.n_actions) for _ in range(sizes.n_estimators))

    def extra_loss(self, step: Step) -> Tensor:
        guesses = th.stack([head(features) for head, features in zip(self.heads, step.features, strict=True)])
        errors = (step.taken(guesses) - step.rewards).square()
        step.log("reward_error", errors)
        return self.weight * errors


if __name__ == "__main__":
    DNDDQL("MlpPolicy", "CartPole-v1", objective=RewardHead, verbose=1).learn(30_000)
