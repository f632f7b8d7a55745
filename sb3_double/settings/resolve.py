"""The one place where an agent's settings are decided.

The values come in layers, each above the one before: the defaults, the presets from the base class on, what is kept
from a file or from before a change, and the user's values. A lower value gives way where a higher one rules it out.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from sb3_double.options import OPTIONS, read_option
from sb3_double.replay import PrioritizedReplayBuffer
from sb3_double.settings.conflicts import conflicts
from sb3_double.settings.defaults import RULES
from sb3_double.settings.draft import Choice, Draft, Origin, Plan, Rule, Task
from sb3_double.validation import Values

Layer = Mapping[str, Choice | Rule]


def resolve(
    user: Values, presets: Sequence[Values], task: Task, plan: Plan, kept: Mapping[str, Choice] | None = None
) -> "Settings":
    """Pure: equal arguments give equal settings, and nothing else is read or changed."""
    defaults: Layer = {name: RULES.get(name) or _default(name) for name in OPTIONS}
    lower = [defaults, *(_read(changes, "preset") for changes in _changes_of(presets))]
    rules = {name: source for layer in lower for name, source in layer.items() if isinstance(source, Rule)}
    users = _read(user, "user")
    kept = kept or {}
    news = {
        name for name in users if not (name in kept and kept[name].is_given and _value(users[name]) == kept[name].value)
    }
    still_kept = {
        name: choice
        for name, choice in kept.items()
        if choice.is_given or name not in rules or news.isdisjoint(rules[name].follows)
    }
    sources, heights = _stacked([*lower, still_kept, users])
    while conflict := next(conflicts(draft := Draft(sources, task, plan)), None):
        loser = min(conflict.may_give_way, key=heights.__getitem__, default=None)
        winner = max((*conflict.may_give_way, *conflict.firm), key=heights.__getitem__, default=None)
        if loser is None or winner is None or heights[loser] == heights[winner]:
            raise ValueError(conflict.message)
        sources[loser], heights[loser] = RULES.get(loser) or _default(loser, f"It gives way to {winner}."), math.inf
    return Settings({name: draft.choice(name) for name in OPTIONS}, presets, task, plan)


def _stacked(layers: list[Layer]) -> tuple[dict[str, Choice | Rule], dict[str, float]]:
    """Each option's highest source, and the height of the layer that it comes from."""
    defaults = layers[0]
    sources, heights = dict(defaults), dict.fromkeys(defaults, 0.0)
    for height, layer in enumerate(layers[1:], 1):
        changed = {name for name, source in layer.items() if _value(source) != _value(sources[name])}
        for name, option in OPTIONS.items():
            if changed.intersection(option.suits):
                sources[name], heights[name] = defaults[name], 0
        for name, source in layer.items():
            # A part that is switched off takes its own options with it, even those of this layer.
            is_switched_off = isinstance(sources[name], Choice) and _value(sources[name]) and not _value(source)
            sources[name], heights[name] = source, height + 0.5 * bool(is_switched_off)
    return sources, heights


def _value(source: Choice | Rule) -> object:
    return source.value if isinstance(source, Choice) else source


def _default(name: str, reason: str = "") -> Choice:
    return Choice(read_option(name, OPTIONS[name].default), "default", reason)


def _changes_of(presets: Sequence[Values]) -> Iterator[Values]:
    """A subclass's preset repeats its parent's, and only what it changes stands above that."""
    for parent, preset in itertools.pairwise([{}, *presets]):
        yield {name: value for name, value in preset.items() if name in presets[-1] and value != parent.get(name, ...)}


def _read(values: Values, origin: Origin) -> Layer:
    layer: dict[str, Choice | Rule] = {}
    for name, value in _with_buffer_arguments_lifted(values).items():
        if isinstance(value, Rule):
            layer[name] = value
        elif (value := read_option(name, value)) is None and name in RULES and RULES[name].origin == "default":
            layer[name] = RULES[name]  # None leaves the choice to the agent
        else:
            layer[name] = Choice(value, origin, "The agent's preset has it." if origin == "preset" else "")
    return layer


def _with_buffer_arguments_lifted(values: Values) -> Values:
    """Read `PrioritizedReplayBuffer` and its keyword arguments as the options that they stand for."""
    kind = values.get("replay_buffer_class")
    if not (isinstance(kind, type) and issubclass(kind, PrioritizedReplayBuffer)):
        return values
    kwargs = dict(values.get("replay_buffer_kwargs") or {})
    lifted = {"prioritized": True}
    for key, option in (("alpha", "priority_alpha"), ("beta", "priority_beta"), ("prioritized", "prioritized")):
        if key in kwargs:
            if option in values:
                raise ValueError(f"Pass {option} or replay_buffer_kwargs[{key!r}], not both.")
            lifted[option] = kwargs.pop(key)
    return lifted | values | {"replay_buffer_kwargs": kwargs}


class Settings:
    """Frozen. Each option is an attribute, and its entry in `choices` says where the value comes from."""

    choices: Mapping[str, Choice]
    presets: Sequence[Values]
    task: Task
    plan: Plan

    def __init__(self, choices: Mapping[str, Choice], presets: Sequence[Values], task: Task, plan: Plan) -> None:
        vars(self).update(choices=choices, presets=presets, task=task, plan=plan)
        vars(self).update(self.values)

    if TYPE_CHECKING:  # at run time it would slow down every read

        def __getattr__(self, name: str) -> Any: ...

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"Settings are frozen. Set {name} on the model.")

    @property
    def values(self) -> Values:
        return {name: choice.value for name, choice in self.choices.items()}

    @property
    def n_minibatches(self) -> int:
        return 1 if self.shared_batch else self.n_estimators

    def is_given(self, name: str) -> bool:
        return self.choices[name].is_given

    def changed(self, user: Values) -> "Settings":
        return resolve(user, self.presets, self.task, self.plan, self.choices)

    def for_run(self, plan: Plan) -> "Settings":
        kept = {name: choice for name, choice in self.choices.items() if choice.origin != "run"}
        return resolve({}, self.presets, self.task, plan, kept)

    def with_value(self, name: str, value: object) -> "Settings":
        """For a value that turned out otherwise than it was chosen. It keeps its origin."""
        choice = self.choices[name]._replace(value=value)
        return Settings({**self.choices, name: choice}, self.presets, self.task, self.plan)

    def differences(self, other: "Settings") -> list[str]:
        theirs = other.values
        return [name for name, value in self.values.items() if value is not theirs[name] and value != theirs[name]]

    def explain(self, *names: str) -> str:
        """A line for each of these options, or for each that was chosen for a reason, with its value and the reason."""
        lines = []
        for name in names or self.choices:
            value, origin, reason = self.choices[name]
            if names or (reason and value is not None):
                value = value.frequency if name == "train_freq" and origin == "run" else value
                shown = f"{value:,}" if type(value) is int else repr(value)
                lines.append(f"{name}={shown}: {reason or ('You gave it.' if origin == 'user' else 'The default.')}")
        return "\n".join(lines)
