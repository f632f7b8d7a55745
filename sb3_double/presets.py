"""The named agents. Each is `ComposedDQN` with other defaults, and takes all of its arguments."""

import math
from dataclasses import dataclass
from typing import ClassVar, cast

from sb3_double.agent.algorithm import ComposedDQN
from sb3_double.settings import Draft, Rule, Values
from sb3_double.settings.defaults import (
    dials_of,
    exploration_max_steps,
    explores_by_itself,
    has_gru,
    has_many_actions,
    learning_rate,
    observation_kind,
    planned_steps,
    target_update_interval,
    updates_per_step,
)

_MANY_JOINTS = 3
_UPDATES_IN_SHORT_RUNS = (6_250, 4.0), (12_500, 2.0), (25_000, 1.0), (50_000, 0.5)
"""The updates for each step, in a run of at most so many steps."""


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
    """100, to reach far states. It is 1 after a log and with coupled dials, where holds upset a plant or a walker."""
    return 1 if settings.plan.follows_offline or settings.coupled else 100


def _has_many_joints(settings: Draft) -> bool:
    return observation_kind(settings) == "vectors" and dials_of(settings).is_ordered.sum() >= _MANY_JOINTS


def _auto_width(settings: Draft) -> int:
    """256 for pictures and for many continuous dials, and else 128."""
    return 256 if observation_kind(settings) == "pictures" or _has_many_joints(settings) else 128


def _auto_exploration(settings: Draft) -> object:
    """By the kind of observation. With many continuous dials, random play soon has no more to show."""
    return 0.1 if _has_many_joints(settings) else _ByKind(vectors=0.2, grids=0.5, pictures=0.1)(settings)


def _auto_final_eps(settings: Draft) -> float:
    """0.05 for vectors, 0.01 for grids and pictures, and 0 where noisy layers explore."""
    return 0.0 if explores_by_itself(settings) else 0.05 if observation_kind(settings) == "vectors" else 0.01


def _auto_exploration_limit(settings: Draft) -> object:
    """A long run on a grid, or one in stages, needs no more, unless you pass exploration_fraction."""
    is_limited = observation_kind(settings) == "grids" and not settings.is_given("exploration_fraction")
    return 50_000 if is_limited else exploration_max_steps.choose(settings)


def _has_own_pace(settings: Draft) -> bool:
    return settings.is_given("train_freq") or settings.is_given("gradient_steps")


def _auto_updates(settings: Draft) -> object:
    """The fewer steps a run on vectors has, the more updates each gets."""
    if (
        _has_own_pace(settings)
        or settings.plan.is_offline
        or settings.plan.follows_offline
        or observation_kind(settings) != "vectors"
        or has_gru(settings)
    ):
        return updates_per_step.choose(settings)
    plan = settings.plan
    steps = plan.earlier_steps + plan.affordable_steps if plan.affordable_steps else planned_steps(settings)
    return next((updates for most_steps, updates in _UPDATES_IN_SHORT_RUNS if steps <= most_steps), 0.25)


def _auto_decay(settings: Draft) -> object:
    """Grids, pictures, memory, many actions and many updates for each step would otherwise fit their noise."""
    if settings.updates_per_step > 0.25:
        vectors = 0.5
    elif has_many_actions(settings):
        vectors = 0.3
    else:
        vectors = 0.1 if settings.memory else 0.0
    return _ByKind(vectors=vectors, grids=0.2, pictures=0.1)(settings)


def _auto_buffer(settings: Draft) -> object:
    """Old steps hold the agent back, but many actions, or many updates for each step, need them all."""
    needs_all = settings.updates_per_step > 0.25 or has_many_actions(settings)
    return _ByKind(vectors=1.0 if needs_all else 0.33, grids=0.6, pictures=0.4)(settings)


def _is_hurried(settings: Draft) -> bool:
    return settings.updates_per_step >= 1 and observation_kind(settings) == "vectors"


def _auto_rate(settings: Draft) -> float:
    """By the observation, the width and the budget. Atoms double it, and so does an update for each step on vectors."""
    return cast(float, learning_rate.choose(settings)) * (2 if _is_hurried(settings) else 1)


def _auto_interval(settings: Draft) -> object:
    """0.8 times the square root of all steps, or less. With an update for each step on vectors, it is 25 updates."""
    is_hurried = _is_hurried(settings)
    return math.ceil(25 / settings.updates_per_step) if is_hurried else target_update_interval.choose(settings)


def _bootstrapped_updates(settings: Draft) -> object:
    """On vectors, an update at every step, as in bsuite. A member explores no further until it has learned."""
    is_quick = observation_kind(settings) == "vectors" and not has_gru(settings) and not _has_own_pace(settings)
    return 1.0 if is_quick else updates_per_step.choose(settings)


def _bootstrapped_interval(settings: Draft) -> object:
    """With an update for each step on vectors, it is 4 updates, as in bsuite. Else it follows the budget."""
    return (
        math.ceil(4 / settings.updates_per_step) if _is_hurried(settings) else target_update_interval.choose(settings)
    )


class AutoDQN(ComposedDQN):
    """The agent for those who want a result and no tuning.

    It is Double DQN with dueling streams, greedy 3-step returns and held exploration, and it chooses its own γ. Short
    runs get more updates, and grids and pictures get atoms. Its settings may improve with a release.
    """

    preset: ClassVar[Values] = {
        "selector": "online",
        "dueling": "mean",
        "n_steps": 3,
        "greedy_returns": True,
        "gamma_candidates": [0.3, 0.8, 0.99],
        "updates_per_step": Rule(_auto_updates, "run", follows=("train_freq", "gradient_steps")),
        "learning_rate": Rule(_auto_rate, "run"),
        "target_update_interval": Rule(_auto_interval, "run", follows=target_update_interval.follows),
        "longest_hold": Rule(_auto_hold, "run"),
        "end_stuck_holds": True,
        "overlap": True,
        "n_atoms": Rule(_auto_atoms),
        "explore_until_reward": Rule(_auto_waiting),
        "exploration_final_eps": Rule(_auto_final_eps, follows=("noisy", "acting")),
        "exploration_max_steps": Rule(_auto_exploration_limit, "run", follows=("exploration_fraction",)),
        "exploration_fraction": Rule(_auto_exploration),
        "buffer_fraction": Rule(_auto_buffer, "run"),
        "weight_decay": Rule(_auto_decay, "run", follows=("updates_per_step", "train_freq", "gradient_steps")),
        "width": Rule(_auto_width),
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


class MaxminDQN(ComposedDQN):
    """Maxmin DQN (Lan, Pan, Fyshe and White 2020): acts on, and bootstraps from, the lowest of its estimators."""

    preset: ClassVar[Values] = {
        "n_estimators": 2,
        "shared_batch": True,
        "one_learner": True,
        "target_rule": "maxmin",
        "acting": "min",
    }


class AveragedDQN(ComposedDQN):
    """Averaged DQN (Anschel, Baram and Shimkin 2017): bootstraps from the mean of its last target copies."""

    preset: ClassVar[Values] = {"n_targets": 5}


class EBQL(ComposedDQN):
    """Ensemble bootstrapped Q-learning (Peer, Tessler, Merlis and Meir 2021).

    Each member learns from its own minibatch. It picks the next action, and the others' target copies value it.
    """

    preset: ClassVar[Values] = {"n_estimators": 5, "selector": "online"}


class BootstrappedDQN(ComposedDQN):
    """Bootstrapped DQN with random priors (Osband, Aslanides and Cassirer 2018): one member plays each episode."""

    preset: ClassVar[Values] = {
        "n_estimators": 10,
        "shared_batch": True,
        "target_rule": "own",
        "acting": "episode",
        "bootstrap_probability": 0.5,
        "prior_scale": 20.0,
        "updates_per_step": Rule(_bootstrapped_updates, follows=("train_freq", "gradient_steps")),
        "target_update_interval": Rule(_bootstrapped_interval, "run", follows=target_update_interval.follows),
    }


class IQN(ComposedDQN):
    """Implicit quantile networks (Dabney, Ostrovski, Silver and Munos 2018): learns the return at any level."""

    preset: ClassVar[Values] = {"n_quantiles": 16, "implicit_quantiles": True}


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
    "maxmin_dqn": MaxminDQN,
    "averaged_dqn": AveragedDQN,
    "ebql": EBQL,
    "bootstrapped_dqn": BootstrappedDQN,
    "iqn": IQN,
    "c51": C51,
    "rainbow": Rainbow,
}
"""The agents under their names in RL Zoo."""
