"""The returns of the training episodes, in bounded memory."""

from dataclasses import dataclass, field

_MOST_POINTS = 512


@dataclass
class Curve:
    """Each point is a mean over `stride` episodes, but the last may have fewer."""

    steps: list[int] = field(default_factory=list)
    returns: list[float] = field(default_factory=list)
    stride: int = 1
    n_episodes: int = 0

    def add(self, step: int, episode_return: float) -> None:
        if self.n_episodes == _MOST_POINTS * self.stride:
            pairs = zip(self.returns[::2], self.returns[1::2], strict=True)
            self.steps, self.returns = self.steps[1::2], [(first + second) / 2 for first, second in pairs]
            self.stride *= 2
        if n_earlier := self.n_episodes % self.stride:
            self.steps[-1] = step
            self.returns[-1] += (episode_return - self.returns[-1]) / (n_earlier + 1)
        else:
            self.steps.append(step)
            self.returns.append(episode_return)
        self.n_episodes += 1
