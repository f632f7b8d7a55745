"""Environment seeds that no two runs share, and that fit a signed 32-bit integer.

SB3 seeds environment i with `seed + i`, so the runs of seeds 0 and 1 would share all but one of their environments.
"""

from typing import Any

import gymnasium as gym

from sb3_double.learning.trees import Info

# Neighbouring Fibonacci numbers: two multiples of the stride that are k strides apart differ by 2.6e8 / k or more.
_STRIDE, _N_SEEDS = 433_494_437, 701_408_733
FIRST_EVALUATION_SEED = 2**30


def spread(index: int, origin: int = 0) -> int:
    """The seed number `index` of a sequence that starts at `origin`, and stays clear of those that start nearby."""
    return (origin + index * _STRIDE) % _N_SEEDS


class OwnSeeds(gym.Wrapper):
    """Turns the seeds that SB3 counts up from a run's own into ones that are far apart. The first stays as it is."""

    def __init__(self, env: gym.Env, run_seed: int, lowest: int) -> None:
        super().__init__(env)
        self._run_seed, self._lowest = run_seed, lowest

    def reset(self, *, seed: int | None = None, **kwargs: Any) -> tuple[object, Info]:
        if seed is not None:
            seed = self._lowest + spread(seed - self._run_seed, self._run_seed)
        return self.env.reset(seed=seed, **kwargs)
