"""An attribute set on a live model takes effect or is refused, and a file holds what was in effect."""

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.utils import ConstantSchedule, LinearSchedule
from tasks import QUICK, Noise, assert_same_weights

from sb3_double import DNDDQL, DoubleDQN
from sb3_double.options import OPTIONS

LIVE = {
    "learning_rate": 0.1,
    "learning_rate_steps": 10**6,
    "learning_starts": 10**6,
    "batch_size": 3,
    "tau": 0.5,
    "gamma": 0.5,
    "train_freq": 7,
    "gradient_steps": 2,
    "n_steps": 3,
    "target_update_interval": 5,
    "exploration_fraction": 0.9,
    "exploration_initial_eps": 0.0,
    "exploration_final_eps": 0.9,
    "exploration_steps": 10**4,
    "exploration_max_steps": 10,
    "exploration_schedule": ConstantSchedule(0.9),
    "max_grad_norm": 1e-3,
    "seed": 5,
    "selector": "online",
    "evaluator": "online",
    "target_rule": "td3",
    "loss": "huber",
    "priority_alpha": 0.0,
    "priority_beta": 0.0,
    "priority_beta_steps": 101,
    "precision": "bfloat16",
    "conservative": 1.0,
    "longest_hold": 20,
    "weight_decay": 1.0,
    "updates_per_step": 0.5,
    "acting": "episode",
    "one_learner": True,
    "bootstrap_probability": 0.5,
}
# These leave the weights of this run alone, and have tests of their own.
WITHOUT_EFFECT_ON_WEIGHTS = {
    *("tensorboard_log", "verbose", "evaluation_eps", "compile", "eager"),
    *("end_stuck_holds", "explore_until_reward", "greedy_returns", "gamma_candidates", "memory_window", "overlap"),
}


def interrupted():
    model = DNDDQL("MlpPolicy", Noise(), prioritized=True, exploration_fraction=0.6, **QUICK)
    return model.learn(200, lambda local, _: local["self"].num_timesteps < 100)


def go_on(model):
    model.set_env(make_vec_env(Noise, seed=1))
    return model.learn(model.remaining_timesteps, reset_num_timesteps=False)


def test_every_live_option_is_tried():
    live = {name for name, option in OPTIONS.items() if option.change == "live"}
    assert live == LIVE.keys() | WITHOUT_EFFECT_ON_WEIGHTS


@pytest.mark.filterwarnings("ignore:precision")
@pytest.mark.parametrize(("name", "value"), LIVE.items())
def test_a_change_takes_effect_and_is_resumed(name, value, tmp_path):
    unchanged, model = interrupted(), interrupted()
    setattr(model, name, value)
    model.save_checkpoint(tmp_path / "run")
    assert_same_weights(go_on(model), go_on(DNDDQL.load_checkpoint(tmp_path / "run", Noise())))
    assert not np.array_equal(*(each.policy.parameters_to_vector() for each in (model, go_on(unchanged))))


@pytest.mark.parametrize(
    ("name", "value", "error", "reason"),
    [
        ("dueling", True, AttributeError, "Build a new model"),
        ("prioritized", True, AttributeError, "Pass it to load"),
        ("optimizer", "sgd", AttributeError, "Pass it to load"),
        ("gamma", 2, ValueError, "gamma must be"),
        ("priority_alpha", 0.5, ValueError, "without prioritized"),
    ],
)
def test_any_other_change_is_refused_and_leaves_no_trace(name, value, error, reason, tmp_path):
    model = DoubleDQN("MlpPolicy", Noise())
    before = getattr(model, name)
    with pytest.raises(error, match=reason):
        setattr(model, name, value)
    model.save(tmp_path / "model")
    assert getattr(model, name) == vars(model)[name] == getattr(DoubleDQN.load(tmp_path / "model"), name) == before


def test_anything_can_change_until_the_model_is_built():
    model = DoubleDQN("MlpPolicy", Noise(), _init_setup_model=False)
    model.dueling = True
    model._setup_model()
    assert model.q_net.head.dueling == "mean"


def test_a_new_schedule_for_the_rate_is_followed():
    model = DoubleDQN("MlpPolicy", Noise(), **QUICK)
    model.learning_rate = LinearSchedule(1e-2, 1e-3, 0.1)
    assert model.learn(40).policy.optimizer.param_groups[0]["lr"] == 1e-3


def test_schedules_that_are_replaced_in_sb3s_way_are_followed_and_stored(tmp_path):
    model = DoubleDQN("MlpPolicy", Noise(), **QUICK)
    model.lr_schedule, model.exploration_schedule = ConstantSchedule(0.03), lambda _: 0.7
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="Pass exploration_schedule to load again"):
        DoubleDQN.load(tmp_path / "model", Noise()).learn(40)
    ways = {"trusted": True}, {"exploration_schedule": lambda _: 0.7}
    for each in (model, *(DoubleDQN.load(tmp_path / "model", Noise(), **way) for way in ways)):
        assert (each.learn(40).policy.optimizer.param_groups[0]["lr"], each.exploration_rate) == (0.03, 0.7)


@pytest.mark.parametrize(("before", "after"), [(1, 8), (8, 1)])
@pytest.mark.parametrize(("given", "updates"), [({}, {1: 80, 8: 80}), ({"gradient_steps": 2}, {1: 160, 8: 20})])
def test_only_unset_values_follow_a_new_number_of_environments(before, after, given, updates, tmp_path):
    given = given and given | {"train_freq": 4}
    DoubleDQN("MlpPolicy", make_vec_env(Noise, before), learning_starts=0, **given).save(tmp_path / "model")
    assert DoubleDQN.load(tmp_path / "model", make_vec_env(Noise, after)).learn(320)._n_updates == updates[after]


@pytest.mark.parametrize(
    "make_optimizer",
    [
        lambda net: th.optim.RMSprop(net.parameters(), momentum=0.5),
        lambda net: th.optim.Adam(net.head.output.parameters(), eps=0.1),
        lambda net: th.optim.AdamW([{"params": net.head.hidden.parameters(), "eps": 0.1}, {"params": th.zeros(2)}]),
    ],
)
def test_a_checkpoint_keeps_frozen_layers_and_a_replaced_optimizer(make_optimizer, tmp_path):
    model = DoubleDQN("MlpPolicy", Noise(), **QUICK).learn(60)
    model.q_net.head.hidden[0].requires_grad_(False)
    model.policy.optimizer = make_optimizer(model.q_net)
    model.learn(20, reset_num_timesteps=False).save_checkpoint(tmp_path / "run")
    resumed = DoubleDQN.load_checkpoint(tmp_path / "run", Noise())
    for each in (model, resumed):
        each.train(5, 8)
    assert not resumed.q_net.head.hidden[0].weight.requires_grad
    assert_same_weights(model, resumed)
