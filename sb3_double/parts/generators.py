"""A model's own random generators, so that nothing else in the process changes its run."""

import numpy as np

_NAMES = "exploration", "prediction", "replay", "noise", "setup"


class Generators:
    exploration: np.random.Generator
    prediction: np.random.Generator
    replay: np.random.Generator
    noise: np.random.Generator
    setup: np.random.Generator

    def seed(self, seed: int | None) -> None:
        children = np.random.SeedSequence(seed).spawn(len(_NAMES))
        vars(self).update(zip(_NAMES, map(np.random.default_rng, children), strict=True))

    def draw_seed(self) -> int:
        """For something that is being built."""
        return int(self.setup.integers(2**63))

    def state_dict(self) -> dict[str, np.random.Generator]:
        return dict(vars(self))

    def load_state_dict(self, state: dict[str, np.random.Generator]) -> None:
        vars(self).update({name: state[name] for name in _NAMES})
