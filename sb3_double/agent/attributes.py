"""Makes `model.gamma = 0.9` a change of the settings, which is checked and takes effect, or is refused."""

from typing import Any, TypeVar

from sb3_double.learning.objective import Objective
from sb3_double.options import OPTIONS

Agent = TypeVar("Agent", bound=type)


class _Setting:
    """It has no `__get__`, so Python reads the value from `vars(model)`, where SB3's callbacks look for it too."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __set__(self, model: Any, value: Any) -> None:
        if "settings" not in vars(model):  # SB3's constructor is at work
            vars(model)[self.name] = value
            return
        settings = model.settings.changed({self.name: value})
        names = settings.differences(model.settings)
        for name in names if "learner" in vars(model) else ():
            if (change := OPTIONS[name].change) != "live":
                remedy = "Pass it to load or load_checkpoint" if change == "on load" else "Build a new model"
                raise AttributeError(f"{name} cannot change once the model is built. {remedy}.")
        model.settings.adopt(settings)
        if self.name == "learning_rate_steps":
            model.clock.start_ramp("rate", model.num_timesteps)
        model._follow_settings({self.name, *names})


class _Objective(_Setting):
    """As `model.policy` is the object that was built, so that `model.objective.weight = 2` reaches it."""

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is None or not (named := vars(model).get("objective")):
            return None
        module = model.learner.objective.module if "learner" in vars(model) else None
        return named if module is None or type(module) is Objective else module


def expose_settings(agent: Agent) -> Agent:
    for name in OPTIONS:
        setattr(agent, name, (_Objective if name == "objective" else _Setting)(name))
    agent.lr_schedule = _Setting("learning_rate")  # type: ignore[attr-defined]  # what SB3's users often set instead
    return agent
