"""The named agents. Each is `ComposedDQN` with other defaults, and takes all of its arguments."""

from dataclasses import dataclass
from typing import ClassVar

from sb3_double.agent.algorithm import ComposedDQN
from sb3_double.settings import Draft, Rule, Values
from sb3_double.settings.defaults import observation_kind


@dataclass(frozen=True)
class _ByKind:
    """The agent's value for this kind of observation."""

    vectors: object
    grids: object
    pictures: object

    def __call__(self, settings: Draft) -> object:
        return getattr(self, observation_kind(settings))


def _suits_atoms(settings: Draft) -> bool:
    """A loss or an objective of the user's may have been written for plain values, or bring rewards of its own."""
    return observation_kind(settings) != "vectors" and not settings.is_given("loss") and not settings.objective


def _auto_atoms(settings: Draft) -> int | None:
    """Grids and pictures get atoms, unless you pass loss or objective."""
    return 51 if _suits_atoms(settings) else None


def _auto_waiting(settings: Draft) -> bool:
    """Until the first reward, the atoms of grids and pictures may make every untried action look bad."""
    return _suits_atoms(settings)


def _auto_hold(settings: Draft) -> int:
    """Held actions reach far states, but a real plant should not meet them after offline learning."""
    return 1 if settings.plan.follows_offline else 100


def _auto_final_eps(settings: Draft) -> float:
    """0.05 for vectors, 0.01 for grids and pictures, and 0 where noisy layers explore."""
    return 0.0 if settings.noisy else 0.05 if observation_kind(settings) == "vectors" else 0.01


def _auto_exploration_limit(settings: Draft) -> int | None:
    """A long run on a grid needs no more, unless you pass exploration_fraction."""
    return 50_000 if observation_kind(settings) == "grids" and not settings.is_given("exploration_fraction") else None


class AutoDQN(ComposedDQN):
    """The agent for those who want a result and no tuning.

    It is Double DQN with dueling streams, 3-step returns and held exploration. On grids and pictures it also has atoms
    and weight decay. Its settings may improve with a release.
    """

    preset: ClassVar[Values] = {
        "selector": "online",
        "dueling": "mean",
        "n_steps": 3,
        "longest_hold": Rule(_auto_hold, "run"),
        "end_stuck_holds": True,
        "n_atoms": Rule(_auto_atoms),
        "explore_until_reward": Rule(_auto_waiting),
        "exploration_final_eps": Rule(_auto_final_eps, follows=("noisy",)),
        "exploration_max_steps": Rule(_auto_exploration_limit, follows=("exploration_fraction",)),
        "exploration_fraction": Rule(_ByKind(vectors=0.2, grids=0.5, pictures=0.1)),
        "buffer_fraction": Rule(_ByKind(vectors=0.33, grids=0.6, pictures=0.4)),
        "weight_decay": Rule(_ByKind(vectors=0.0, grids=0.2, pictures=0.1)),
        "width": Rule(_ByKind(vectors=128, grids=128, pictures=256)),
    }


class DoubleDQN(ComposedDQN):
    """Double DQN (van Hasselt, Guez and Silver 2016): the online network picks the action, its target values it."""

    preset: ClassVar[Values] = {"selector": "online"}


class DuelingDQN(ComposedDQN):
    """Double DQN with separate streams for the state's value and the actions' advantages (Wang et al. 2016)."""

    preset: ClassVar[Values] = {"selector": "online", "dueling": "mean"}


class DNDDQL(ComposedDQN):
    """Deep Double Q-learning with two networks (Nagarajan, White and Machado 2025).

    Each learns from its own minibatch. Its target copy picks the next action, and the other's values it.
    """

    preset: ClassVar[Values] = {"n_estimators": 2, "identical_init": True}


class DHDDQL(ComposedDQN):
    """Deep Double Q-learning with two heads on shared hidden layers (Nagarajan, White and Machado 2025)."""

    preset: ClassVar[Values] = {
        "n_estimators": 2,
        "identical_init": True,
        "shared_layers": Rule(_ByKind(vectors="all", grids="extractor", pictures="all")),
    }


class ClippedDoubleDQN(ComposedDQN):
    """Clipped double Q-learning: two networks learn from one minibatch towards the lower of their maxima."""

    preset: ClassVar[Values] = {"n_estimators": 2, "shared_batch": True, "target_rule": "min_of_max"}


class C51(ComposedDQN):
    """Categorical DQN (Bellemare, Dabney and Munos 2017): learns the return's distribution on 51 atoms."""

    preset: ClassVar[Values] = {"n_atoms": 51}


class Rainbow(ComposedDQN):
    """Rainbow (Hessel et al. 2018).

    Its six parts switch off with `selector="target"`, `dueling=False`, `prioritized=False`, `n_steps=1`,
    `n_atoms=None` and `noisy=False`.
    """

    preset: ClassVar[Values] = {
        "selector": "online",
        "dueling": "mean",
        "prioritized": "proportional",
        "priority_alpha": 0.5,
        "n_steps": 3,
        "n_atoms": 51,
        "noisy": True,
    }


AGENTS: dict[str, type[ComposedDQN]] = {
    "auto_dqn": AutoDQN,
    "composed_dqn": ComposedDQN,
    "double_dqn": DoubleDQN,
    "dueling_dqn": DuelingDQN,
    "dn_ddql": DNDDQL,
    "dh_ddql": DHDDQL,
    "clipped_double_dqn": ClippedDoubleDQN,
    "c51": C51,
    "rainbow": Rainbow,
}
"""The agents under their names in RL Zoo."""
