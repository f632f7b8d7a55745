"""Defaults, and the refusal of bad input."""

import inspect

import numpy as np
import pytest
import torch as th
from stable_baselines3 import DQN, HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from tasks import QUICK, Counter, Noise, stored

from sb3_double import DNDDQL, ComposedDQN, DoubleDQN, PrioritizedReplayBuffer, Rainbow
from sb3_double.options import NAMES, Options


def test_the_arguments_are_sb3s_in_order_and_every_option_is_declared_and_described():
    ours, stock = (list(inspect.signature(agent).parameters) for agent in (DNDDQL, DQN))
    assert ours == [*stock, "options"]
    assert set(NAMES) - set(stock) == set(Options.__annotations__)
    assert all(f":param {name}:" in DNDDQL.__init__.__doc__ for name in Options.__annotations__)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("gamma", 1.5), ("gamma", float("nan")), ("batch_size", 0), ("batch_size", 2.5), ("batch_size", True)],
        *[("buffer_size", 0), ("buffer_size", -5), ("buffer_size", 2), ("buffer_size", "lots"), ("tau", 2)],
        *[("n_steps", -3), ("exploration_final_eps", 5), ("exploration_initial_eps", -1), ("max_grad_norm", -1)],
        *[("learning_rate", -1e-3), ("learning_rate", float("inf")), ("learning_starts", -1), ("train_freq", 0)],
        *[("train_freq", (1, "episode")), ("train_freq", (1, "day")), ("gradient_steps", -2), ("seed", -1)],
        *[("target_update_interval", 0), ("exploration_fraction", -0.1), ("exploration_steps", 0)],
        *[("selector", "both"), ("evaluator", None), ("target_rule", "triple"), ("target_rule", "no.such.rule")],
        *[("loss", "l1"), ("dueling", "min"), ("prioritized", "yes"), ("partition", "half"), ("optimizer", "adm")],
        *[("n_atoms", 1), ("n_quantiles", 0), ("noisy", "no"), ("precision", "float16"), ("n_estimators", 0)],
        *[("shared_layers", "some"), ("shared_layers", 9), ("shared_layers", "extractor"), ("policy_kwargs", "x")],
    ],
)
def test_a_bad_value_is_refused_by_name(name, value):
    with pytest.raises(ValueError, match=name):
        DNDDQL("MlpPolicy", make_vec_env(Noise, 3), **{name: value})


@pytest.mark.parametrize(
    ("agent", "options", "reason"),
    [
        (DNDDQL, {"shared_batch": True, "identical_init": True}, "stay equal for ever"),
        (DNDDQL, {"shared_batch": True, "identical_init": False, "partition": "episode"}, "shared_batch=False"),
        (DNDDQL, {"n_estimators": 1, "target_rule": "maxmin"}, "needs n_estimators"),
        (DoubleDQN, {"target_rule": "td3"}, "n_estimators"),
        (DoubleDQN, {"partition": "transition"}, "n_estimators"),
        (DoubleDQN, {"shared_layers": "all"}, "n_estimators"),
        (DoubleDQN, {"priority_alpha": 0.5}, "without prioritized"),
        (DoubleDQN, {"v_min": 0, "v_max": 1}, "without n_atoms"),
        (DoubleDQN, {"n_atoms": 5, "n_quantiles": 5}, "not both"),
        (DoubleDQN, {"exploration_steps": 10, "exploration_fraction": 0.5}, "not both"),
        (DoubleDQN, {"optimizer": "adam", "policy_kwargs": {"optimizer_class": th.optim.SGD}}, "not both"),
        (DoubleDQN, {"policy_kwargs": {"n_quantiles": 5}}, "to the agent itself"),
        (DoubleDQN, {"policy_kwargs": {"net_arch": {"pi": [3]}}}, "net_arch"),
        (DoubleDQN, {"replay_buffer_kwargs": {"n_steps": 3}}, "agent's own arguments"),
        (DoubleDQN, {"replay_buffer_class": ReplayBuffer, "n_steps": 3}, "n-step returns"),
        (DoubleDQN, {"replay_buffer_class": HerReplayBuffer, "prioritized": True}, "default buffer"),
        (DoubleDQN, {"replay_buffer_class": PrioritizedReplayBuffer, "prioritized": False}, "contradicts"),
        (DoubleDQN, {"eager": True, "compile": True}, "contradicts"),
        (Rainbow, {"loss": "huber"}, "own loss"),
        (Rainbow, {"v_min": 5, "v_max": 5}, "v_min below v_max"),
        (Rainbow, {"v_max": 5}, "both v_min and v_max"),
    ],
)
def test_contradictions_are_refused_with_the_reason(agent, options, reason):
    with pytest.raises(ValueError, match=reason):
        agent("MlpPolicy", "CartPole-v1", **options)


def test_a_misspelt_option_gets_the_nearest_name():
    with pytest.raises(TypeError, match="Did you mean 'dueling'"):
        DoubleDQN("MlpPolicy", Noise(), duelling=True)


def test_numbers_as_yaml_users_type_them():
    model = DoubleDQN("MlpPolicy", Noise(), "1e-3", 1e5, "2e1", tau=0, train_freq=[2, "step"]).learn(1e2)
    assert (model.learning_rate, model.buffer_size, model.learning_starts, model._n_updates) == (1e-3, 100_000, 20, 40)


@pytest.mark.parametrize(
    "off",
    [
        {"selector": "target"},
        {"dueling": False},
        {"prioritized": False},
        {"n_steps": 1},
        {"n_atoms": None},
        {"noisy": False},
    ],
    ids=str,
)
def test_rainbows_parts_switch_off_one_at_a_time(off):
    model = Rainbow("MlpPolicy", Noise(), v_min=-10, v_max=10, **off, **QUICK).learn(40)
    parts = {name: value for name, value in Rainbow.preset.items() if name != "priority_alpha"}
    assert {name: getattr(model, name) for name in parts} == parts | off
    assert (model.exploration_rate > 0) == ("noisy" in off)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize(
    "fault",
    [{"reward": np.nan}, {"reward": np.inf}, {"observation": np.nan}, {"observation": np.nan, "step": 35}],
    ids=str,
)
def test_a_non_finite_step_is_named_and_harms_nothing(fault, normalize):
    """Step 35 ends an episode."""
    fault = {"step": 32} | fault
    tasks = iter([Counter(7), Counter(7, fault)])
    env = make_vec_env(lambda: next(tasks), 2)
    model = ComposedDQN("MlpPolicy", VecNormalize(env) if normalize else env, **QUICK)
    with pytest.raises(ValueError, match=rf"Environment 1 gave a non-finite \w+ .* at step {2 * fault['step']}\b"):
        model.learn(100)
    model.learn(40, reset_num_timesteps=False)
    assert all(field.isfinite().all() for field in stored(model))
    assert np.isfinite(model.q_net.parameters_to_vector()).all()


@pytest.mark.parametrize("eager", [False, True])
def test_divergence_stops_training_and_is_never_saved(tmp_path, eager):
    model = DoubleDQN(
        "MlpPolicy", Noise(), optimizer="sgd", learning_rate=1e12, max_grad_norm=np.inf, eager=eager, **QUICK
    )
    model.save(tmp_path / "good")
    with pytest.raises(FloatingPointError, match="diverged"):
        model.learn(200)
    model.q_net.head.output.bias.data[:] = np.nan
    with pytest.raises(FloatingPointError, match="Nothing was saved"):
        model.save(tmp_path / "good")
    assert DoubleDQN.load(tmp_path / "good").num_timesteps == 0
