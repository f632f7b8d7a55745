"""Notices that someone else has stepped or reset an environment, as an evaluation on the training environment does."""

from operator import attrgetter
from typing import Any

from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

_n_calls = attrgetter("n_calls")


class Odometer:
    """It counts at the innermost layer that this process has, since a user may hold any of the layers around it."""

    def __init__(self, env: VecEnv) -> None:
        self.env, base = env, env.unwrapped
        methods: list[tuple[object, str]]
        if isinstance(base, DummyVecEnv):
            methods = [(single.unwrapped, name) for single in base.envs for name in ("step", "reset")]
        else:
            methods = [(base, "step_wait"), (base, "reset"), (base, "env_method")]
        self._methods = [_counted(*method) for method in methods]
        self.mark()

    def _reading(self) -> int:
        return sum(map(_n_calls, self._methods))

    def mark(self) -> None:
        self._marked = self._reading()

    def has_moved(self) -> bool:
        return self._reading() != self._marked


class _Counted:
    """Stands in for a method. A wrapper could not be put beneath the layers that the user holds."""

    def __init__(self, owner: object, name: str) -> None:
        self.owner, self.name, self.own_method, self.n_calls = owner, name, vars(owner).get(name), 0

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self.n_calls += self.name != "env_method" or args[:1] in (("reset",), ("step",))
        if self.own_method:
            return self.own_method(*args, **kwargs)
        return getattr(type(self.owner), self.name)(self.owner, *args, **kwargs)


def _counted(owner: object, name: str) -> _Counted:
    if not isinstance(getattr(owner, name), _Counted):
        setattr(owner, name, _Counted(owner, name))
    return getattr(owner, name)
