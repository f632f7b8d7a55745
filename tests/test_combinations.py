"""Every pair of option values trains, saves, loads and goes on exactly as if it had not stopped."""

import itertools
import random
import subprocess
import sys
from pathlib import Path

import pytest
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from tasks import DIALS, DICT, GRID, IMAGE, NESTED, QUICK, SMALL_NETWORK, VECTOR, Noise, assert_same_weights, policy_for

from sb3_double import FlattenNested, Objective
from sb3_double.presets import AGENTS


class Shrinking(Objective):
    supports_branches = True

    def target(self, step):
        return 0.9 * super().target(step) + 0.1 * step.taken(step.target_q_values)


SPACES = {"vector": VECTOR, "image": IMAGE, "grid": GRID, "dict": DICT, "nested": NESTED}
CHOICES = {
    # The other agents differ from these only by options that each case sets anyway.
    "agent": [name for name in AGENTS if name not in ("composed_dqn", "dueling_dqn", "c51", "rainbow", "ebql")],
    "space": list(SPACES),
    "n_envs": [1, 3],
    "actions": [{}, {"branching": False}, {"branching": True}, {"branching": True, "coupled": False}],
    "extras": [
        {},
        {"longest_hold": 10, "end_stuck_holds": True, "explore_until_reward": True},
        {"conservative": 0.5},
        {"greedy_returns": True},
        {"objective": Shrinking},
    ],
    "memory": [False, True, "gru"],
    "normalize": [False, True],
    "selector": ["online", "target"],
    "evaluator": ["online", "target"],
    "estimators": [
        {},
        {"n_estimators": 2, "target_rule": "td3", "shared_layers": 1},
        {"n_estimators": 3, "target_rule": "maxmin"},
        {"n_estimators": 2, "shared_batch": True, "identical_init": False},
        {"n_estimators": 2, "shared_batch": False, "partition": "transition"},
        {"n_estimators": 2, "shared_batch": False, "partition": "episode"},
        {"n_estimators": 3, "target_rule": "redq", "acting": "vote", "n_targets": 2},
    ],
    "returns": [
        {"n_atoms": None},
        {"n_atoms": None, "n_quantiles": None, "loss": "huber"},
        {"n_atoms": 5},
        {"n_quantiles": 4},
    ],
    "dueling": [False, "mean", "max"],
    "prioritized": [False, "proportional", "rank"],
    "n_steps": [1, 3],
    "noisy": [False, True],
    "shared_bias": [False, True],
    "action_masking": [False, True],
    "compress_frames": [False, True],
    "precision": ["float32", "bfloat16"],
    "eager": [False, True],
    "standardize": [False, True],
    "layer_norm": [False, True, "inner"],
    "weight_decay": [0, 0.5],
    "optimizer": ["adam", "rmsprop"],
}


def covering_cases():
    """Random cases, each the best of a few, until every pair of values has occurred."""
    rng = random.Random(0)
    values = [[(name, index) for index in range(len(options))] for name, options in CHOICES.items()]
    missing = {pair for one, other in itertools.combinations(values, 2) for pair in itertools.product(one, other)}
    while missing:
        forced = dict(min(missing))
        candidates = [list((dict(map(rng.choice, values)) | forced).items()) for _ in range(20)]
        best = max(candidates, key=lambda case: len(missing.intersection(itertools.combinations(case, 2))))
        missing -= set(itertools.combinations(best, 2))
        yield {name: CHOICES[name][index] for name, index in best}


def build(case, **changes):
    """The case's model, and what makes its environment."""
    options = dict(case)
    agent, space, n_envs = AGENTS[options.pop("agent")], SPACES[options.pop("space")], options.pop("n_envs")
    normalize = options.pop("normalize")
    options |= options.pop("estimators") | options.pop("returns") | options.pop("actions") | options.pop("extras")
    options = {
        name: value for name, value in options.items() if name not in ("estimators", "returns", "actions", "extras")
    }
    if options.get("partition") and options["memory"]:  # a GRU is refused there
        options["memory"] = space != IMAGE and "summary"
    narrow = {"features_extractor_kwargs": {"features_dim": 8}} if space in (IMAGE, GRID) else {}

    def make_env():
        task = {"space": space, "masked": options["action_masking"], "actions": DIALS if case["actions"] else None}
        env = make_vec_env(Noise, n_envs, env_kwargs=task, wrapper_class=FlattenNested)
        return VecNormalize(env, norm_obs=space == VECTOR) if normalize else env

    settings = QUICK | {"buffer_size": 75, "train_freq": 4, "policy_kwargs": SMALL_NETWORK | narrow}
    return agent(policy_for(space), make_env(), **settings | options | changes), make_env


@pytest.mark.filterwarnings("ignore:precision")
@pytest.mark.parametrize("case", list(covering_cases()))
def test_pairwise(case, tmp_path):
    model, make_env = build(case)
    agent = type(model.learn(96))
    model.save_checkpoint(tmp_path / "run")
    loaded = agent.load_checkpoint(tmp_path / "run", make_env(), trusted="objective" in case["extras"])
    n_updates = model._n_updates
    assert n_updates > 0
    for each in (model, loaded):
        each.train(4, 8)
    assert_same_weights(model, loaded)
    assert loaded.learn(24, reset_num_timesteps=False)._n_updates > n_updates + 4
    assert loaded.learn_offline(3).num_timesteps == 3


@pytest.mark.slow
def test_every_option_on_a_second_device(tmp_path):
    subprocess.run([sys.executable, Path(__file__).with_name("on_second_device.py"), tmp_path], check=True)
