"""The attributes that SB3 and its users know. Each is a view of the part that owns the value."""

import contextlib
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import torch as th
from stable_baselines3.common.utils import check_for_correct_spaces
from stable_baselines3.dqn import DQN

from sb3_double.learning.objective import Objective
from sb3_double.networks.q_network import QNetwork
from sb3_double.options import OPTIONS
from sb3_double.parts.assembly import Parts
from sb3_double.parts.learner import Learner
from sb3_double.settings import Settings, Values

COUNTERS = {
    "num_timesteps": "step",
    "exploration_rate": "epsilon",
    "ep_info_buffer": "episode_infos",
    "ep_success_buffer": "episode_successes",
    "_total_timesteps": "last_step",
    "_current_progress_remaining": "progress_remaining",
    "_episode_num": "n_episodes",
    "_n_calls": "n_calls",
    "_n_updates": "n_updates",
}
"""SB3's name for each field of `Run`."""


def _view(path: str) -> Any:  # noqa: ANN401  # it has the type that SB3 declares
    part, _, name = path.rpartition(".")

    def write(model: "StockAttributes", value: object) -> None:
        if "parts" in vars(model):  # before that, SB3's constructor is at work
            setattr(getattr(model.parts, part), name, value)

    return property(attrgetter(f"parts.{path}"), write, lambda model: write(model, None))


def _option(name: str, read: Callable[["StockAttributes"], object] | None = None) -> Any:  # noqa: ANN401
    """Makes `model.gamma = 0.9` a change of the settings, which is checked and takes effect, or is refused."""

    def write(model: "StockAttributes", value: object) -> None:
        if "parts" in vars(model):
            model.parts.change({name: value})
            model.show_settings()

    return property(read or attrgetter(f"parts.run.settings.{name}"), write)


def _present_rate(model: "StockAttributes") -> object:
    """A rate that you set stays constant. So an unset one reads as far as it has fallen, or halving would raise it."""
    is_unset = not model.settings.is_given("learning_rate") and not model.settings.is_given("learning_rate_steps")
    return model.parts.run.learning_rate() if is_unset else model.settings.learning_rate


def _built_objective(model: "StockAttributes") -> object:
    """As `model.policy` is the object that was built, so that `model.objective.weight = 2` reaches it."""
    module = model.parts.learner.objective.module if hasattr(model.parts, "learner") else Objective()
    return model.settings.objective if type(module) is Objective else module


class StockAttributes(DQN):
    parts: Parts
    while_learning: contextlib.ExitStack
    """A callback that needs to clean up after an error too, as SB3's cannot, puts its context here."""
    q_net: QNetwork  # type: ignore[assignment]
    q_net_target: QNetwork  # type: ignore[assignment]

    env = _view("collector.env")
    _vec_normalize_env = _view("collector.normalizer")
    _last_obs = _view("collector.last_obs")
    _last_original_obs = _view("collector.last_raw_obs")
    policy = _view("learner.policy")
    replay_buffer = _view("replay.buffer")

    learning_rate = _option("learning_rate", _present_rate)
    lr_schedule = _option("learning_rate", attrgetter("parts.run.rate_schedule"))
    exploration_schedule = _option("exploration_schedule", attrgetter("parts.run.exploration_schedule"))
    objective = _option("objective", _built_objective)

    @property
    def settings(self) -> Settings:
        """The settings in force. `print(model.settings.explain())` says why they were chosen."""
        return self.parts.run.settings

    @property
    def learner(self) -> Learner:
        return self.parts.learner

    @property
    def remaining_timesteps(self) -> int:
        """The steps that the last call of `learn` did not get to."""
        return self.parts.run.remaining_steps

    @property
    def current_beta(self) -> float:
        """The exponent of the importance weights at this step."""
        return self.parts.run.beta

    @property
    def return_range(self) -> tuple[float, float] | None:
        """The lowest and the highest atom of a categorical agent, once they are known."""
        return self.learner.return_range

    def adopt(self, parts: Parts, build: bool = True) -> None:
        """Become the agent of these unbuilt parts."""
        self.parts, task = parts, parts.run.settings.task
        self.observation_space, self.action_space, self.n_envs, self.policy_class = task[:4]
        if self.env is not None:
            check_for_correct_spaces(self.env, task.observation_space, task.action_space)
        self.show_settings()
        if build:
            self._setup_model()

    def show_settings(self) -> None:
        """For loggers that read `vars(model)`, as that of Weights & Biases does. Nothing here reads these copies."""
        vars(self).update(self.settings.values)

    def __getstate__(self) -> Values:
        return {name: value for name, value in vars(self).items() if name != "while_learning"}

    def excluded_names(self) -> set[str]:
        """The attributes that a subclass leaves out of files, or stores as tensors, in SB3's way."""
        state_dicts, variables = self._get_torch_save_params()
        return {*self._excluded_save_params(), *(path.partition(".")[0] for path in state_dicts + variables)}

    def torch_variables(self) -> dict[str, th.Tensor]:
        """The tensors that a subclass stores in SB3's way."""
        return {name: attrgetter(name)(self) for name in self._get_torch_save_params()[1]}


for _name, _field in COUNTERS.items():
    setattr(StockAttributes, _name, _view(f"run.{_field}"))
for _name in OPTIONS.keys() - vars(StockAttributes).keys():
    setattr(StockAttributes, _name, _option(_name))
