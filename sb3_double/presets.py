"""The named agents. Each is `ComposedDQN` with other defaults, and takes all of its arguments."""

from typing import Any, ClassVar

from sb3_double.agent.algorithm import ComposedDQN

Defaults = dict[str, Any]

# Until the first reward, atoms may make every untried action look bad, so they need `explore_until_reward`.
_WITH_CONVOLUTIONS: Defaults = {"n_atoms": 51, "explore_until_reward": True, "exploration_final_eps": 0.01}


class AutoDQN(ComposedDQN):
    """The agent for those who want a result and no tuning.

    It is Double DQN with dueling streams, 3-step returns and held exploration. On grids and pictures it also has atoms
    and weight decay. Its settings may improve with a release.
    """

    preset: ClassVar[Defaults] = {
        "selector": "online",
        "dueling": "mean",
        "n_steps": 3,
        "longest_hold": 100,
        "end_stuck_holds": True,
        "buffer_fraction": 0.33,
        "width": 128,
    }
    preset_on_grids: ClassVar[Defaults] = _WITH_CONVOLUTIONS | {
        "weight_decay": 0.2,
        "buffer_fraction": 0.6,
        "exploration_fraction": 0.5,
        "exploration_max_steps": 50_000,
    }
    preset_on_pictures: ClassVar[Defaults] = _WITH_CONVOLUTIONS | {
        "weight_decay": 0.1,
        "buffer_fraction": 0.4,
        "exploration_fraction": 0.1,
        "width": 256,
    }


class DoubleDQN(ComposedDQN):
    """Double DQN (van Hasselt, Guez and Silver 2016): the online network picks the action, its target values it."""

    preset: ClassVar[Defaults] = {"selector": "online"}


class DuelingDQN(ComposedDQN):
    """Double DQN with separate streams for the state's value and the actions' advantages (Wang et al. 2016)."""

    preset: ClassVar[Defaults] = {"selector": "online", "dueling": "mean"}


class DNDDQL(ComposedDQN):
    """Deep Double Q-learning with two networks (Nagarajan, White and Machado 2025).

    Each learns from its own minibatch. Its target copy picks the next action, and the other's values it.
    """

    preset: ClassVar[Defaults] = {"n_estimators": 2, "identical_init": True}


class DHDDQL(ComposedDQN):
    """Deep Double Q-learning with two heads on shared hidden layers (Nagarajan, White and Machado 2025)."""

    preset: ClassVar[Defaults] = {"n_estimators": 2, "identical_init": True, "shared_layers": "all"}
    preset_on_grids: ClassVar[Defaults] = {"shared_layers": "extractor"}


class ClippedDoubleDQN(ComposedDQN):
    """Clipped double Q-learning: two networks learn from one minibatch towards the lower of their maxima."""

    preset: ClassVar[Defaults] = {"n_estimators": 2, "shared_batch": True, "target_rule": "min_of_max"}


class C51(ComposedDQN):
    """Categorical DQN (Bellemare, Dabney and Munos 2017): learns the return's distribution on 51 atoms."""

    preset: ClassVar[Defaults] = {"n_atoms": 51}


class Rainbow(ComposedDQN):
    """Rainbow (Hessel et al. 2018).

    Its six parts switch off with `selector="target"`, `dueling=False`, `prioritized=False`, `n_steps=1`,
    `n_atoms=None` and `noisy=False`.
    """

    preset: ClassVar[Defaults] = {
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
