"""A penalty on the size of Q, which fades over the run."""

from torch import Tensor

from sb3_double import DNDDQL, Objective, Step


class QPenalty(Objective):
    def __init__(self, weight: float = 1e-3) -> None:
        super().__init__()
        self.weight = weight

    def extra_loss(self, step: Step) -> Tensor:
        penalty = step.q_taken.square()
        step.log("penalty", penalty)
        return self.weight * step.progress_remaining * penalty


if __name__ == "__main__":
    DNDDQL("MlpPolicy", "CartPole-v1", objective=QPenalty, verbose=1).learn(30_000)
