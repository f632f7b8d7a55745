"""Notices that someone else has stepped or reset an environment, as an evaluation on the training environment does."""

from operator import attrgetter

from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_double.adapters.gymnasium_vector import GymnasiumVecEnv
from sb3_double.adapters.taps import Tap, tap_vec_env

_n_moves = attrgetter("n_moves")


class Odometer:
    """It counts at the innermost layer that this process has, since a user may hold any of the layers around it."""

    def __init__(self, env: VecEnv) -> None:
        self.env, base = env, env.unwrapped
        if isinstance(base, DummyVecEnv):
            self._taps = [Tap.on(single.unwrapped) for single in base.envs]
        elif isinstance(base, GymnasiumVecEnv):
            self._taps = [Tap.on(base.vector.unwrapped, ("step", "reset", *base.halves_of_step[:1]))]
        else:
            self._taps = [tap_vec_env(base)]
        self.mark()

    def mark(self) -> None:
        self._marked = sum(map(_n_moves, self._taps))

    def has_moved(self) -> bool:
        return sum(map(_n_moves, self._taps)) != self._marked
