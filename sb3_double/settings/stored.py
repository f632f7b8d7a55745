"""Settings in a file, which may name code that must not run."""

from collections.abc import Collection
from typing import Any

from sb3_double.learning.targets import RULES
from sb3_double.options import OPTIONS, read_options
from sb3_double.saving.classes import require_proper_classes
from sb3_double.saving.codec import Withheld, all_withheld, class_record, refuse_withheld
from sb3_double.settings.resolved import Settings, Values

NEEDED_ONLY_TO_TRAIN = "learning_rate", "target_rule", "replay_buffer_class", "objective", "objective_kwargs"


def state_dict(settings: Settings, excluded: Collection[str]) -> dict[str, Any]:
    # Without one of these, the file would pass for an older one.
    excluded = [name for name in excluded if name in OPTIONS and OPTIONS[name].formerly is ...]
    values = vars(settings) | {"train_freq": (settings.train_freq.frequency, settings.train_freq.unit.value)}
    return {
        "settings": {name: value for name, value in values.items() if name not in excluded},
        "given": sorted(settings.given.difference(excluded)),
    }


def read(state: dict[str, Any], defaults: Values, trusted: bool) -> Settings:
    """:param defaults: for the settings that were excluded from the file"""
    formerly = {name: option.formerly for name, option in OPTIONS.items() if option.formerly is not ...}
    values = defaults | formerly | state["settings"]
    if not trusted:
        require_proper_classes(values)
        require_proper_classes(dict(values["policy_kwargs"]))
        if isinstance(rule := values["target_rule"], str) and rule not in RULES:
            values["target_rule"] = Withheld({"$": "import", "name": rule})  # importing would run the file's choice
        if isinstance(objective := values["objective"], str):
            values["objective"] = Withheld({"$": "import", "name": objective})
        elif isinstance(objective, type):
            values["objective"] = Withheld(class_record(objective))
    readable = {name: value for name, value in values.items() if not isinstance(value, Withheld)}
    return Settings(values | read_options(readable), state["given"])


def changed(stored: Settings, changes: Values) -> Settings:
    """The stored settings with the user's changes, which must also stand in for any code that predicting needs."""
    for name, value in vars(stored).items():
        if name in NEEDED_ONLY_TO_TRAIN:
            for withheld in all_withheld(value):
                withheld.is_kept = True  # training asks about it
        elif name not in changes:
            refuse_withheld(name, value)
    settings = stored.changed(changes)
    for name in sorted(settings.differences(stored), key=lambda name: name not in changes):
        if OPTIONS[name].change == "never" and not any(all_withheld(value := getattr(stored, name))):
            raise ValueError(f"{name} cannot change on loading: the file's weights are for {name}={value!r}.")
    return settings
