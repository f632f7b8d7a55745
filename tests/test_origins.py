"""A value means the same as a keyword, in a preset, in `load` and as an attribute. It knows where it came from."""

import copy
import io
import os
import pickle
import random

import pytest
import torch as th
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from tasks import DIALS, GRID, VECTOR, Noise, StopAt, Watch, assert_same_weights, policy_for
from test_live_settings import LIVE

from sb3_double import (
    C51,
    DHDDQL,
    DNDDQL,
    AutoDQN,
    DoubleDQN,
    MlpPolicy,
    Objective,
    PrioritizedReplayBuffer,
    Rainbow,
)
from sb3_double.options import OPTIONS
from sb3_double.presets import AGENTS


class Halving(Objective):
    supports_branches = True

    def __init__(self, share=0.5):
        super().__init__()
        self.share = share

    def target(self, step):
        return self.share * super().target(step)


VALUES = LIVE | {
    **{"learning_starts": 30, "buffer_size": 32, "replay_buffer_class": PrioritizedReplayBuffer, "verbose": 1},
    **{"replay_buffer_kwargs": {"handle_timeout_termination": False}, "optimize_memory_usage": True},
    **{"stats_window_size": 2, "tensorboard_log": None, "policy_kwargs": {"net_arch": [5]}, "standardize": False},
    **{"layer_norm": False, "width": 7, "n_estimators": 2, "objective": Halving, "objective_kwargs": {"share": 0.1}},
    **{"shared_layers": 1, "identical_init": True, "shared_batch": True, "partition": "transition"},
    **{"optimizer": "rmsprop", "optimizer_kwargs": {"eps": 0.1}, "dueling": "max", "branching": True},
    **{"shared_bias": True, "buffer_fraction": 0.1, "end_stuck_holds": True, "explore_until_reward": True},
    **{"evaluation_eps": 0.5, "prioritized": "rank", "n_atoms": 5, "v_min": -2.0, "v_max": 2.0, "n_quantiles": 3},
    **{"noisy": True, "noisy_sigma": 0.3, "action_masking": True, "compile": False, "eager": True},
    **{"compress_frames": True, "gamma_candidates": [0.5, 0.9], "greedy_returns": True, "overlap": True},
    **{"memory": True, "memory_window": 4, "coupled": False, "bins": 3, "n_targets": 2, "prior_scale": 1.0},
    "implicit_quantiles": True,
}
TWO = {"n_estimators": 2}
CONTEXTS = {
    **dict.fromkeys(("target_rule", "shared_layers", "identical_init", "shared_batch", "partition"), TWO),
    **dict.fromkeys(("acting", "one_learner", "bootstrap_probability"), TWO),
    "implicit_quantiles": {"n_quantiles": 3},
    **{name: {"prioritized": True} for name in ("priority_alpha", "priority_beta", "priority_beta_steps")},
    **{name: {"n_atoms": 5, "v_min": -1.0, "v_max": 1.0} for name in ("v_min", "v_max")},
    "objective_kwargs": {"objective": Halving},
    "noisy_sigma": {"noisy": True},
    "memory_window": {"memory": "gru"},
}
"""What an option needs, to mean anything."""


def with_preset(agent, values):
    return type("Mine", (agent,), {"preset": agent.preset | values})


def reloaded(model, env, **changes):
    model.save(file := io.BytesIO())
    return type(model).load(file, env, trusted=True, **changes)


@pytest.mark.filterwarnings("ignore:precision", "ignore:A new v_min", "ignore:The returns reach")
@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize("draw", range(int(os.environ.get("DRAWS", 1))))
def test_every_way_to_give_a_value_makes_the_same_agent(name, draw):
    rng = random.Random(f"{name} {draw}")
    agent, space = rng.choice([*AGENTS.values()]), rng.choice([VECTOR, GRID])
    agent, value = with_preset(agent, {"seed": 0, "batch_size": 4} | CONTEXTS.get(name, {})), {name: VALUES[name]}

    def task():
        return Noise(copy.deepcopy(space), masked=name == "action_masking", actions=copy.deepcopy(DIALS))

    def build(kind, **keywords):
        return kind(policy_for(space), task(), **keywords)

    def by_attribute():
        setattr(model := build(agent), name, value[name])
        return model

    ways = [lambda: build(with_preset(agent, value))]
    if OPTIONS[name].change != "never":
        ways.append(lambda: reloaded(build(agent), task(), **value))
    if OPTIONS[name].change == "live":
        ways.append(by_attribute)
    try:
        reference = build(agent, **value)
    except ValueError as refusal:
        for way in ways:
            with pytest.raises(ValueError, match=str(refusal)[:20]):
                way()
        return
    first_weights = copy.deepcopy(reference.policy.state_dict())
    reference.learn(40)
    for way in ways:
        (model := way()).policy.load_state_dict(first_weights)
        differing = model.learn(40).settings.differences(reference.settings)
        # A built agent keeps the network that it has, and with it the values that were chosen for that network.
        if way is ways[0] or all(OPTIONS[each].change != "never" for each in differing):
            assert not differing
            assert_same_weights(model, reference)


@pytest.mark.parametrize(("name", "value"), LIVE.items())
@pytest.mark.filterwarnings("ignore:precision")
def test_in_the_middle_of_a_run_an_attribute_acts_as_load_does(name, value):
    model = DNDDQL("MlpPolicy", Noise(), prioritized=True, batch_size=4, seed=0).learn(120, StopAt(40))
    model.save_checkpoint(file := io.BytesIO())
    loaded = DNDDQL.load_checkpoint(file, Noise(), **{name: value})
    setattr(model, name, value)
    for each in (model, loaded):
        each.set_env(make_vec_env(Noise, seed=1))
        each.learn(each.remaining_timesteps, reset_num_timesteps=False)
    assert_same_weights(model, loaded)


def test_a_new_end_for_epsilon_does_not_start_its_fall_again():
    model = DoubleDQN("MlpPolicy", Noise(), batch_size=4).learn(100)
    model.exploration_final_eps = 0.01
    model.learn(8, watch := Watch(lambda model: model.exploration_rate), reset_num_timesteps=False)
    assert set(watch.seen) == {0.01}


def test_a_subclasss_preset_stands_above_its_parents_rules():
    assert with_preset(AutoDQN, {"weight_decay": 0})("CnnPolicy", Noise(GRID)).weight_decay == 0
    assert with_preset(DHDDQL, {"shared_layers": "all"})("CnnPolicy", Noise(GRID)).shared_layers == "all"
    assert with_preset(Rainbow, {"noisy_sigma": 0.3})("MlpPolicy", Noise()).exploration_initial_eps == 0


@pytest.mark.parametrize(
    ("agent", "keywords", "given_up"),
    [
        (AutoDQN, {"replay_buffer_class": HerReplayBuffer}, {"n_steps": 1}),
        (Rainbow, {"replay_buffer_class": HerReplayBuffer}, {"n_steps": 1, "prioritized": False}),
        (DNDDQL, {"shared_batch": True}, {"identical_init": False}),
        (DHDDQL, {"n_estimators": 1}, {"identical_init": False, "shared_layers": 0}),
        (C51, {"n_quantiles": 3, "v_min": 0, "v_max": 1}, {"n_atoms": None, "v_min": None}),
    ],
)
def test_a_presets_value_gives_way_and_says_to_what(agent, keywords, given_up):
    model = agent("MultiInputPolicy", BitFlippingEnv(4), batch_size=4, **keywords).learn(40)
    assert model._n_updates
    assert {name: getattr(model, name) for name in given_up} == given_up
    assert f"gives way to {next(iter(keywords))}" in model.settings.explain(next(iter(given_up)))


def test_each_value_knows_its_origin_also_after_loading():
    model = AutoDQN("MlpPolicy", Noise(), tau=0.5)
    expected = {"tau": "user", "dueling": "preset", "batch_size": "default", "learning_starts": "run"}
    for each in (model, reloaded(model, None)):
        assert {name: each.settings.choices[name].origin for name in expected} == expected


def test_settings_are_frozen_and_a_change_leaves_the_old_ones_alone():
    model = AutoDQN("MlpPolicy", Noise(), tau=0.5)
    before, model.tau = pickle.loads(pickle.dumps(model.settings)), 0.1
    assert model.settings.differences(before) == ["tau"]
    with pytest.raises(AttributeError, match="frozen"):
        model.settings.tau = 1


def test_a_saved_policy_has_the_loss_that_was_set_last(tmp_path):
    model = DoubleDQN("MlpPolicy", Noise())
    model.loss = "huber"
    model.policy.save(tmp_path / "policy")
    loss = MlpPolicy.load(tmp_path / "policy").q_net.returns.loss(th.tensor([[100.0]]), th.zeros(1, 1))
    assert loss.item() == pytest.approx(0.3 * (100 - 0.15))


@pytest.mark.parametrize("options", [{}, {"learning_rate": 0.01}, {"learning_rate": 0.01, "learning_rate_steps": 200}])
def test_halving_the_rate_halves_it(options):
    model = DoubleDQN("MlpPolicy", Noise(), batch_size=4, **options).learn(2_000, StopAt(1_000))
    rates = []
    for _ in range(2):
        model.train(1, 4)
        rates.append(model.policy.optimizer.param_groups[0]["lr"])
        model.learning_rate *= 0.5
    assert rates[1] == pytest.approx(rates[0] / 2)
