"""Munchausen DQN (Vieillard, Pietquin and Geist 2020): a soft target, and a bonus for acting as the policy would."""

from torch import Tensor

from sb3_double import DoubleDQN, Objective, Step


class Munchausen(Objective):
    recordable = True

    def __init__(self, alpha: float = 0.9, temperature: float = 0.03, floor: float = -1.0) -> None:
        super().__init__()
        self.alpha, self.temperature, self.floor = alpha, temperature, floor

    def next_value(self, step: Step) -> Tensor:
        log_policy = (step.selector_values / self.temperature).log_softmax(-1)
        return (log_policy.exp() * (step.evaluator_values - self.temperature * log_policy)).sum(-1)

    def target(self, step: Step) -> Tensor:
        log_policy = (step.target_q_values / self.temperature).log_softmax(-1)
        bonus = self.alpha * (self.temperature * step.taken(log_policy)).clamp(self.floor, 0)
        step.log("bonus", bonus)
        return super().target(step) + bonus


if __name__ == "__main__":
    model = DoubleDQN("MlpPolicy", "CartPole-v1", objective=Munchausen, objective_kwargs={"alpha": 0.5}, verbose=1)
    model.learn(30_000)
