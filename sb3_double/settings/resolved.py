"""Joins the user's arguments with the defaults."""

from collections.abc import Collection
from typing import Any

from sb3_double.options import OPTIONS, read_options
from sb3_double.replay import PrioritizedReplayBuffer
from sb3_double.settings.checks import BETWEEN_ESTIMATORS, refuse_contradictions

Values = dict[str, Any]

_DERIVED_WITH = {"learning_rate_steps": "learning_rate", "gradient_steps": "train_freq"}


class Settings:
    """Has each argument of the agent as an attribute.

    :param given: the names that were chosen. The others may be derived again for a new run.
    """

    __slots__ = "__dict__", "given"

    def __init__(self, values: Values, given: Collection[str] = ()) -> None:
        vars(self).update(values)
        self.given = set(given)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"There is no setting {name!r}.")

    def changed(self, arguments: Values) -> "Settings":
        """These settings with the user's arguments, to which anything that they contradict gives way."""
        given, before = read_options(_lift_buffer_arguments(arguments)), vars(self)
        if given.get("exploration_steps") and "exploration_fraction" in given:
            raise ValueError("Pass exploration_steps or exploration_fraction, not both.")
        # What was derived for the old value of an argument does not hold for the new one.
        stale = {name: OPTIONS[name].default for name, cause in _DERIVED_WITH.items() if cause in given}
        implied = _implied_by(given, before) | {name: value for name, value in stale.items() if name not in self.given}
        values = before | implied | given
        for name, option in OPTIONS.items():
            if option.needs and before[option.needs] and not values[option.needs]:
                values[name] = None  # an ablation takes the part's own options with it
        unset = {name: value for name, value in _dependent_defaults(values).items() if values[name] is None}
        settings = Settings(values | unset, self.given | given.keys())
        refuse_contradictions(vars(settings))
        return settings

    def differences(self, other: "Settings") -> set[str]:
        theirs = vars(other)
        return {name for name, value in vars(self).items() if value is not theirs[name] and value != theirs[name]}

    def adopt(self, other: "Settings") -> None:
        """In place, because all parts of an agent share one object."""
        vars(self).update(vars(other))
        self.given = other.given

    def derive(self, defaults: Values) -> None:
        vars(self).update(read_options({name: value for name, value in defaults.items() if name not in self.given}))

    @property
    def n_minibatches(self) -> int:
        return 1 if self.shared_batch else self.n_estimators


def _lift_buffer_arguments(arguments: Values) -> Values:
    """Read `PrioritizedReplayBuffer` and its keyword arguments as the options that they stand for."""
    kind = arguments.get("replay_buffer_class")
    if not (isinstance(kind, type) and issubclass(kind, PrioritizedReplayBuffer)):
        return arguments
    kwargs = dict(arguments.get("replay_buffer_kwargs") or {})
    lifted = {"prioritized": True}
    for key, option in (("alpha", "priority_alpha"), ("beta", "priority_beta"), ("prioritized", "prioritized")):
        if key in kwargs:
            if option in arguments:
                raise ValueError(f"Pass {option} or replay_buffer_kwargs[{key!r}], not both.")
            lifted[option] = kwargs.pop(key)
    return lifted | arguments | {"replay_buffer_kwargs": kwargs}


def _implied_by(given: Values, before: Values) -> Values:
    implied: Values = {}
    if given.get("n_estimators") == 1:
        implied |= {name: OPTIONS[name].default for name in BETWEEN_ESTIMATORS}
    if "exploration_fraction" in given:
        implied |= {"exploration_steps": None, "exploration_max_steps": None}
    if given.get("n_quantiles"):
        implied["n_atoms"] = None
    if given.get("prioritized", before["prioritized"]) != before["prioritized"]:
        implied |= {"priority_alpha": None, "priority_beta": None}
    # β takes the horizon that ε has when priorities start. A later one is for ε alone.
    if given.get("prioritized", before["prioritized"]) and before["priority_beta"] is None:
        implied["priority_beta_steps"] = given.get("exploration_steps")
    if given.get("policy_kwargs", {}).keys() & {"optimizer_class", "optimizer_kwargs"}:
        implied |= {"optimizer": None, "optimizer_kwargs": None}
    elif given.get("optimizer", before["optimizer"]) != before["optimizer"]:
        implied["optimizer_kwargs"] = None
    if given.get("noisy", before["noisy"]) and before["noisy_sigma"] is None:  # noise replaces ε, unless ε is given
        implied |= {"exploration_initial_eps": given.get("exploration_final_eps", 0.0), "exploration_final_eps": 0.0}
    return implied


def _dependent_defaults(values: Values) -> Values:
    defaults: Values = {}
    if values["prioritized"]:
        is_rank = values["prioritized"] == "rank"
        defaults |= {"priority_alpha": 0.7 if is_rank else 0.6, "priority_beta": 0.5 if is_rank else 0.4}
    if values["noisy"]:
        defaults["noisy_sigma"] = 0.5
    if not values["n_atoms"] and not values["n_quantiles"]:
        defaults["loss"] = "mse"
    return defaults
