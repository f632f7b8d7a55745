"""Samplers. Each serves one stream of minibatches, and keeps an error per slot: 0 for a slot that is not its own."""

import numpy as np

from sb3_double.replay.tree import SumTree, Tree
from sb3_double.validation import Values

_SMALLEST_ERROR = 1e-6


class Sampler:
    """Draws its own slots with equal probability. Subclasses weigh them by their errors."""

    def __init__(self, capacity: int, alpha: float) -> None:
        self.alpha = alpha
        self._masses = SumTree(capacity)
        self.errors = np.zeros(capacity, np.float32)

    @property
    def is_empty(self) -> bool:
        return not self._masses.top.any()

    def _mass(self, errors: np.ndarray) -> np.ndarray:
        return errors > 0

    def _entry_error(self) -> float:
        return 1.0

    def _set(self, slots: np.ndarray, errors: np.ndarray) -> None:
        self.errors[slots] = errors
        self._masses.set(slots, self._mass(errors))

    def enter(self, slots: np.ndarray, owned: np.ndarray) -> None:
        """New transitions overwrote these slots. The owned ones get the largest priority."""
        self._set(slots, np.where(owned, np.float32(self._entry_error()), np.float32(0)))

    def update(self, slots: np.ndarray, errors: np.ndarray) -> None:
        self._set(slots, (np.abs(errors) + _SMALLEST_ERROR).astype(np.float32))

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self._masses.find(rng.random(count))

    def masses(self, slots: np.ndarray) -> np.ndarray:
        """Proportional to the slots' probabilities."""
        return self._masses.leaves[slots]

    def state(self) -> Values:
        """What `restore` needs beside the errors."""
        return {}

    def restore(self, errors: np.ndarray, state: Values) -> None:
        self._set(np.arange(len(errors)), errors)


class _Prioritized(Sampler):
    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """One draw from each of `count` equal strata."""
        return self._masses.find((np.arange(count) + rng.random(count)) / count)


class Proportional(_Prioritized):
    """`P(i) ∝ (|δᵢ| + ε)^α`"""

    def __init__(self, capacity: int, alpha: float) -> None:
        super().__init__(capacity, alpha)
        self._largest = Tree(capacity, np.maximum, np.float32)

    def _mass(self, errors: np.ndarray) -> np.ndarray:
        return np.power(errors, self.alpha, dtype=np.float64) if self.alpha else errors > 0

    def _entry_error(self) -> float:
        return self._largest.top.max() or 1.0

    def _set(self, slots: np.ndarray, errors: np.ndarray) -> None:
        super()._set(slots, errors)
        self._largest.set(slots, errors)


class Rank(_Prioritized):
    """`P(i) ∝ rank(i)^-α`, where equal errors share the best of their ranks.

    A new error is ranked among those of the last sort. Sorting again after an eighth of them has changed
    keeps the amortised cost logarithmic.
    """

    def __init__(self, capacity: int, alpha: float) -> None:
        super().__init__(capacity, alpha)
        self._sorted = np.zeros(0, np.float32)
        self._changes = 0
        self._extent = 0

    def _mass(self, errors: np.ndarray) -> np.ndarray:
        ranks = len(self._sorted) + 1.0 - self._sorted.searchsorted(errors, "right")
        return ranks**-self.alpha * (errors > 0)

    def _entry_error(self) -> float:
        return np.inf

    def _set(self, slots: np.ndarray, errors: np.ndarray) -> None:
        super()._set(slots, errors)
        self._changes += len(slots)

    def enter(self, slots: np.ndarray, owned: np.ndarray) -> None:
        super().enter(slots, owned)
        self._extent = max(self._extent, int(slots.max()) + 1)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        if 8 * self._changes > len(self._sorted):
            order = self.errors[: self._extent].argsort()
            ascending = self.errors[order]
            self._sorted, self._changes = ascending[ascending > 0], 0
            masses = np.empty(self._extent)
            masses[order] = self._mass(ascending)  # searching in order stays in the cache
            self._masses.fill(masses)
        return super().draw(count, rng)

    def state(self) -> Values:
        return {"sorted": self._sorted, "changes": self._changes}

    def restore(self, errors: np.ndarray, state: Values) -> None:
        self._sorted = state["sorted"]
        super().restore(errors, state)
        self._changes, self._extent = state["changes"], len(errors)


SAMPLERS: dict[str | bool, type[Sampler]] = {False: Sampler, "proportional": Proportional, "rank": Rank}
