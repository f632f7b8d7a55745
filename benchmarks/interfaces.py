"""Speed over a peer's through the interfaces and features that `speed.py` leaves out, on one core.

python benchmarks/interfaces.py [gru load ...] [--rounds 7]

Unless a row says otherwise, the agent is the textbook `DoubleDQN` and the peer is SB3's `DQN`, at equal settings and
without the features that it lacks. `AutoDQN` and its peers have their own defaults.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
from sb3_contrib import RecurrentPPO
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.env_util import make_vec_env
from timing import Run, print_header, print_row, speedup, use_one_core
from workloads.calls import adding_a_log, importing, loading, predicting, saving
from workloads.commands import empty_runs, plotting, reporting, thousands_of_steps
from workloads.environments import Free, native_pong, wrapped_pong
from workloads.training import (
    CARTPOLE,
    at_equal_settings,
    auto,
    updating,
    with_defaults,
    with_own_extractor,
    with_slow_worker,
)

from sb3_double import IQN, BootstrappedDQN, DoubleDQN

WALKER = "BipedalWalker-v3"


class Row(NamedTuple):
    title: str
    ours: Callable[[], Run]
    peer: Callable[[], Run] = partial(at_equal_settings, DQN)
    count: int = 100
    """Of steps or calls in a round."""


def beside_dqn(title: str, build: Callable[[Any], Run], count: int = 100) -> Row:
    return Row(title, partial(build, DoubleDQN), partial(build, DQN), count)


ROWS = {
    "keys": beside_dqn("50 keys, 128 environments", lambda agent: at_equal_settings(agent, Free(128, n_keys=50))),
    "many-envs": beside_dqn("8 floats, 10,240 environments", lambda agent: at_equal_settings(agent, Free(10_240))),
    "make-vec": Row(
        "64 CartPoles, from `gym.make_vec` for us and `make_vec_env` for SB3",
        lambda: at_equal_settings(DoubleDQN, gym.make_vec(CARTPOLE, 64)),
        lambda: at_equal_settings(DQN, make_vec_env(CARTPOLE, 64)),
    ),
    "overlap": Row(
        "A slow environment in a worker with `overlap`, over taking turns",
        lambda: with_slow_worker(overlap=True),
        lambda: with_slow_worker(overlap=False),
    ),
    "emulator": Row(
        "Random play of 8 Pongs in `NativeAtariVecEnv`, over SB3's wrappers", native_pong, wrapped_pong, 50
    ),
    "extractor": beside_dqn("CartPole with your own extractor", with_own_extractor),
    "summary": Row(
        "`AutoDQN` on CartPole with the summary, over no memory",
        lambda: auto(CARTPOLE, memory="summary"),
        lambda: auto(CARTPOLE),
        count=1_024,
    ),
    "gru": Row("CartPole with a GRU", lambda: at_equal_settings(DoubleDQN, memory="gru")),
    "recurrent-ppo": Row(
        "`AutoDQN` on CartPole with a GRU, over `RecurrentPPO`",
        lambda: auto(CARTPOLE, memory="gru"),
        lambda: with_defaults(RecurrentPPO, CARTPOLE, "MlpLstmPolicy"),
        count=256,
    ),
    "sac": Row("`AutoDQN` on BipedalWalker, over `SAC`", lambda: auto(WALKER), lambda: with_defaults(SAC, WALKER), 128),
    "dials": Row(
        "Ten dials of five positions, over our own agent with one dial",
        lambda: at_equal_settings(DoubleDQN, Free(1, n_actions=5, n_dials=10)),
        lambda: at_equal_settings(DoubleDQN, Free(1, n_actions=5)),
    ),
    "iqn": Row("CartPole with `IQN`", lambda: at_equal_settings(IQN)),
    "bootstrapped": Row("CartPole with `BootstrappedDQN`", lambda: at_equal_settings(BootstrappedDQN)),
    "members": Row(
        "An update of `BootstrappedDQN` with 20 members, over one with 2",
        lambda: updating(20),
        lambda: updating(2),
        count=128,
    ),
    "add-episodes": beside_dqn("`add_episodes` of a million steps, over a plain copy", adding_a_log, count=1),
    "predict": beside_dqn("`predict` on one observation", predicting),
    "save": beside_dqn("Saving a model", saving, count=1),
    "load": beside_dqn("Loading a model", loading, count=1),
    "import": beside_dqn("The import", importing, count=1),
    "study": Row("A study's run without training, over 1,000 steps of CartPole", empty_runs, thousands_of_steps, 10),
    "report": Row("A report of 10 tasks, over one plain figure of their curves", reporting, plotting, count=1),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS), metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    if unknown := [name for name in args.rows if name not in ROWS]:
        parser.error(f"There is no row {unknown[0]}. The rows are {', '.join(ROWS)}.")
    use_one_core()
    warnings.simplefilter("ignore")
    print_header("Name", "Workload", "Ratio of speeds")
    for name in args.rows:
        row = ROWS[name]
        pair = row.ours(), row.peer()
        for run in pair:
            run(min(row.count, 40))  # the warm-up
        print_row(name, row.title, speedup(*pair, row.count, args.rounds))


if __name__ == "__main__":
    main()
