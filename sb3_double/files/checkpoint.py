"""What a model's file holds: the task, the settings with their origins, and each part's `state_dict`."""

import functools
import warnings
from collections.abc import Collection, Sequence

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_double.adapters.masks import has_mask_method
from sb3_double.files.migrations import with_extractor_of_its_time
from sb3_double.learning.targets import RULES
from sb3_double.networks.storable import require_fitting
from sb3_double.options import OPTIONS, read_option
from sb3_double.parts.assembly import Parts
from sb3_double.parts.building import make_policy
from sb3_double.replay import TimelineReplayBuffer, buffer_file
from sb3_double.saving.archive import Reader
from sb3_double.saving.classes import require_proper_classes
from sb3_double.saving.codec import Withheld, all_withheld, class_record, keep_withheld, refuse_withheld
from sb3_double.settings import Choice, Plan, Task, Values, resolve
from sb3_double.settings.defaults import RULES as DEFAULT_RULES

TASK = "observation_space", "action_space", "policy_class"
VARIABLES, _OPTIMIZER = "pytorch_variables", "policy.optimizer"
_ONLY_FOR_TRAINING: list[Values] = [
    {"learning_rate": 0.0},
    {"exploration_schedule": None},
    {"target_rule": functools.partial(RULES["maxmin"])},
    {"replay_buffer_class": None, "replay_buffer_kwargs": {}},
    {"objective": None, "objective_kwargs": None},
]
"""Groups of options that a model can predict without, and what stands in for them while their code is withheld."""
_OBJECTIVE = "objective's state"


def data_of(parts: Parts, excluded: Collection[str]) -> Values:
    settings, withheld = parts.run.settings, dict(parts.withheld)
    objective = withheld.pop(_OBJECTIVE, None) or parts.learner.objective.state_dict()
    values = settings.values | {"train_freq": (settings.train_freq.frequency, settings.train_freq.unit.value)}
    # The weights make no sense without the options that shaped them.
    names = [name for name in values if name not in excluded or OPTIONS[name].change == "never"]
    return {name: getattr(settings.task, name) for name in (*TASK, "n_envs")} | {
        "settings": {name: withheld.get(name, values[name]) for name in names},
        "origins": {name: settings.choices[name].origin for name in names},
        "plan": settings.plan._asdict(),
        "run": parts.run.state_dict(),
        "generators": parts.generators.state_dict(),
        "collector": parts.collector.state_dict(),
        "actor": parts.actor.state_dict(),
        "replay": parts.replay.state_dict(),
        "learner": parts.learner.state_dict(),
        "horizons": parts.horizons.state_dict(),
        "objective": objective,
    }


class Checkpoint:
    """A file's contents, under the user's `changes`. It makes the parts, and once they are built, restores them."""

    def __init__(
        self, data: Values, file_format: int, weights: Values, presets: Sequence[Values], changes: Values, trusted: bool
    ) -> None:
        self.data, self.file_format, self.weights, self.presets = data, file_format, weights, presets
        values = data["settings"] if trusted else _without_imports(data["settings"])
        values, self.changes, self.withheld = _without_code(values, changes)
        if "objective" in self.withheld:
            self.withheld[_OBJECTIVE] = keep_withheld(data["objective"])
        self.choices = {name: Choice(read_option(name, value), data["origins"][name]) for name, value in values.items()}
        self.changed: list[str] = []

    def unbuilt_parts(self, env: VecEnv | None) -> Parts:
        data, kept = self.data, self.choices
        # Equal Dict spaces may order their keys differently, and the weights follow the stored order.
        task = Task(n_envs=env.num_envs if env else data["n_envs"], **{name: data[name] for name in TASK})
        task = task._replace(has_mask_method=env is not None and has_mask_method(env))
        if task.n_envs != data["n_envs"]:
            following = {name for name, rule in DEFAULT_RULES.items() if "n_envs" in rule.follows}
            kept = {name: choice for name, choice in kept.items() if choice.is_given or name not in following}
        settings = resolve(self.changes, self.presets, task, Plan(**data["plan"]), kept)
        self.changed = [name for name, choice in kept.items() if getattr(settings, name) != choice.value]
        for name in sorted(self.changed, key=lambda name: name not in self.changes):
            if OPTIONS[name].change == "never":
                raise ValueError(
                    f"{name} cannot change on loading: the file's weights are for {name}={kept[name].value!r}."
                )
        settings = with_extractor_of_its_time(settings, self.weights["policy"], self.file_format)
        require_fitting(lambda: make_policy(settings, 0), self.weights["policy"])
        parts = Parts(settings, env)
        parts.run.load_state_dict(data["run"])
        parts.run.change(settings, self.changes)
        parts.withheld = self.withheld
        return parts

    def restore(self, parts: Parts, force_reset: bool, is_exact: bool) -> None:
        """All but the weights and the buffer."""
        data, learner = self.data, parts.learner
        keeps_episodes = not force_reset and parts.run.settings.task.n_envs == data["n_envs"]
        parts.collector.load_state_dict(data["collector"], keeps_episodes, is_exact)
        parts.replay.load_state_dict(data["replay"])
        if "seed" not in self.changed:
            parts.generators.load_state_dict(data["generators"])
        if keeps_episodes:
            parts.actor.load_state_dict(data["actor"])
        if data["learner"]:
            learner.load_state_dict(data["learner"], None if self._has_new_optimizer else self.weights[_OPTIMIZER])
        if (
            data["horizons"]
            and not self._has_new_optimizer
            and {"gamma_candidates", "v_min", "v_max"}.isdisjoint(self.changed)
        ):
            parts.horizons.load_state_dict(data["horizons"])
        if data["objective"]:
            state = data["objective"] | ({"optimizer": None} if self._has_new_optimizer else {})
            arguments = data["settings"].get("objective_kwargs"), self.changes.get("objective_kwargs")
            learner.objective.load_state_dict(state, *arguments)

    @property
    def _has_new_optimizer(self) -> bool:
        return "optimizer" in self.changed or "optimizer_kwargs" in self.changed

    def parameters(self, parts: Parts) -> Values:
        """For SB3's `set_parameters`. A new optimizer keeps its fresh state, and a new range its atoms."""
        parameters, policy = {**self.weights}, parts.learner.policy
        del parameters[VARIABLES]
        if self._has_new_optimizer:
            parameters[_OPTIMIZER] = policy.optimizer.state_dict()
        if parts.run.settings.v_min is not None and {"v_min", "v_max"} & {*self.changed}:
            stored = parameters["policy"]
            new = {name: value for name, value in policy.state_dict().items() if ".returns." in name}
            if stored["q_net.returns.has_range"] and not np.allclose(
                stored["q_net.returns.atoms"][[0, -1]], parts.learner.return_range or 0, rtol=0.01
            ):
                warnings.warn(
                    "A new v_min and v_max stretch all learned values, until training mends them.", stacklevel=4
                )
            parameters["policy"] = stored | new
        return parameters

    def restore_buffer(self, parts: Parts, archive: Reader) -> None:
        replay = parts.replay
        refuse_withheld("replay_buffer_class", self.withheld.get("replay_buffer_class"))
        if not isinstance(replay.buffer, TimelineReplayBuffer):
            for name in {"buffer_size", "replay_buffer_kwargs"} & {*self.changed}:
                raise ValueError(f"{name} cannot change: a stored {type(replay.buffer).__name__} keeps its own.")
        replay.adopt(buffer_file.read(archive, replay.make_buffer), truncates=True)


def _without_imports(values: Values) -> Values:
    """A file that is not trusted may name only classes that can do no harm, and nothing that would be imported."""
    require_proper_classes(values)
    require_proper_classes(values["policy_kwargs"])
    values = dict(values)
    for name in ("target_rule", "objective", "acting"):
        if isinstance(value := values.get(name), str) and "." in value:
            values[name] = Withheld({"$": "import", "name": value})
        elif isinstance(value, type):
            values[name] = Withheld(class_record(value))
    return values


def _without_code(values: Values, changes: Values) -> tuple[Values, Values, Values]:
    """The stored values and the changes, without the code that may not run, and the settings that hold that code."""
    values, withheld = dict(values), Values()
    for stand_ins in _ONLY_FOR_TRAINING:
        group = {name: changes.get(name, values.get(name)) for name in stand_ins}
        if any(all_withheld(group)):
            withheld |= keep_withheld(group)
            values |= stand_ins
            changes = {name: value for name, value in changes.items() if name not in group}
    for name in [name for name, value in values.items() if any(all_withheld(value))]:
        values[name] = changes.get(name, values[name])
        refuse_withheld(name, values[name])
    return values, changes, withheld
