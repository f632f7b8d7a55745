"""What settings are made from: a task, a plan for the run, and for each option a choice or a rule that makes one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from gymnasium import spaces

from sb3_double.networks.policies import MlpPolicy
from sb3_double.options import read_option

DEFAULT_TIMESTEPS = 100_000

Origin = Literal["user", "preset", "default", "run"]


class Task(NamedTuple):
    observation_space: spaces.Space
    action_space: spaces.Space
    n_envs: int
    policy_class: type[MlpPolicy]
    has_mask_method: bool = False


class Plan(NamedTuple):
    """One call of `learn` or `learn_offline`, or one stage of a call without a real end, and what went before it."""

    steps: int = DEFAULT_TIMESTEPS
    first_step: int = 0
    earlier_steps: int = 0
    """Those of all earlier runs and stages."""
    steps_on_ramp: int = 0
    """Those of them since the learning rate last started to fall."""
    warm_up: int | None = None
    """The `learning_starts` that is in force, if this run does not begin by collecting its first steps."""
    is_stage: bool = False
    affordable_steps: int | None = None
    """With a budget of time, the steps that it would allow if updates cost nothing."""
    n_logged: int = 0
    is_offline: bool = False
    follows_offline: bool = False


class Choice(NamedTuple):
    value: Any
    origin: Origin
    reason: str = ""

    @property
    def is_given(self) -> bool:
        return self.origin in ("user", "preset")


@dataclass(frozen=True)
class Rule:
    """Chooses an option's value from the task, the plan and other options. The function's docstring is the reason.

    :param origin: "run" if it chooses anew for each run
    :param follows: the options whose change makes it choose anew at once
    """

    choose: Callable[["Draft"], object]
    origin: Origin = "default"
    follows: tuple[str, ...] = ()


class HasOptions(Protocol):
    """A `Draft`, or finished `Settings`."""

    def __getattr__(self, name: str) -> Any: ...


class Draft:
    """Has each option as an attribute. A rule runs when its value is first read, so rules need no order."""

    def __init__(self, sources: Mapping[str, Choice | Rule], task: Task, plan: Plan) -> None:
        self._sources, self.task, self.plan = dict(sources), task, plan

    def choice(self, name: str) -> Choice:
        source = self._sources[name]
        if isinstance(source, Rule):
            value = read_option(name, source.choose(self))
            source = self._sources[name] = Choice(value, source.origin, source.choose.__doc__ or "")
        return source

    def is_given(self, name: str) -> bool:
        """By the user or by a preset. Asking runs no rule."""
        return isinstance(source := self._sources[name], Choice) and source.is_given

    def __getattr__(self, name: str) -> Any:  # each option has its own type
        return self.choice(name).value
