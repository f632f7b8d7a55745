"""Unset values follow the observation, the step budget and the number of environments."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from tasks import GRID, IMAGE, QUICK, VECTOR, Counter, Noise, StopAt, Watch, policy_for, stored

from sb3_double import DHDDQL, AutoDQN, DoubleDQN, Objective

FOLLOWING = "learning_starts", "buffer_size", "target_update_interval", "learning_rate_steps"


def rates(model, *args, **kwargs):
    model.learn(*args, callback=(watch := Watch(lambda model: model.policy.optimizer.param_groups[0]["lr"])), **kwargs)
    return np.array(watch.seen)


def chosen(model):
    return [getattr(model, name) for name in FOLLOWING]


def test_a_short_run_trains_and_says_what_it_chose(capsys):
    model = DoubleDQN("MlpPolicy", Noise(), verbose=1)
    seen = rates(model, 600, log_interval=None)
    assert model._n_updates > 130
    assert seen[-1] < 0.05 * model.settings.learning_rate < seen[300]
    printed = capsys.readouterr().out
    assert all(f"{name}={getattr(model, name):,}" in printed for name in FOLLOWING)


def test_a_larger_budget_raises_every_value_but_those_given():
    small, large, fixed = (
        DoubleDQN("MlpPolicy", Noise(), **given).learn(budget, StopAt(4))
        for budget, given in ((20_000, {}), (500_000, {}), (500_000, dict.fromkeys(FOLLOWING, 77)))
    )
    assert np.less(chosen(small), chosen(large)).all()
    assert large.replay_buffer.buffer_size == large.buffer_size
    assert chosen(fixed) == [77] * 4


def test_a_given_rate_stays_constant():
    assert set(rates(DoubleDQN("MlpPolicy", Noise(), learning_rate=0.01), 200)) == {0.01}


def test_a_resumed_run_keeps_its_plan(tmp_path):
    whole = rates(DoubleDQN("MlpPolicy", Noise()), 900)
    (model := DoubleDQN("MlpPolicy", Noise()).learn(900, StopAt(400))).save_checkpoint(tmp_path / "run")
    loaded = DoubleDQN.load_checkpoint(tmp_path / "run", Noise())
    np.testing.assert_array_equal(rates(loaded, 500, reset_num_timesteps=False), whole[400:])
    assert chosen(loaded) == chosen(model)


def test_a_run_in_many_pieces_keeps_a_useful_rate_and_all_its_data():
    model = DoubleDQN("MlpPolicy", Counter(), train_freq=200, gradient_steps=1)
    last = [rates(model, 1_000, reset_num_timesteps=False) for _ in range(12)][-1]
    assert last.mean() > 0.25 * model.settings.learning_rate
    assert stored(model).observations.flatten().tolist() == list(range(12_000))


def test_short_runs_after_a_long_history_still_train():
    model = DoubleDQN("MlpPolicy", Noise())
    model.parts.run.steps_of_all_runs = 10**6
    assert model.learn(100)._n_updates > 20
    assert model.learn(10**6, StopAt(200), reset_num_timesteps=False)._n_updates > 45


def test_a_short_horizon_for_epsilon_gets_a_short_warm_up():
    assert DoubleDQN("MlpPolicy", Noise(), exploration_steps=120).learn(100)._n_updates == 20


@pytest.mark.parametrize("changes", [{"exploration_steps": 50}, {"learning_rate": 2e-3, "learning_rate_steps": 5_000}])
def test_fine_tuning_starts_the_rate_again(changes, tmp_path):
    DoubleDQN("MlpPolicy", Noise()).learn(600).save(tmp_path / "model")
    tuned = DoubleDQN.load(tmp_path / "model", Noise(), **changes)
    assert rates(tuned, 200, reset_num_timesteps=False)[-1] > 1.5e-3


def test_a_given_train_freq_has_sb3s_one_update_whenever_it_is_given():
    model = DoubleDQN("MlpPolicy", make_vec_env(Counter, 16))
    model.train_freq = 8
    assert model.gradient_steps == 1


@pytest.mark.parametrize("n_envs", [1, 2, 3, 6, 64])
def test_updates_and_target_copies_for_each_step_hardly_depend_on_the_environments(n_envs, monkeypatch):
    model, seen = DoubleDQN("MlpPolicy", make_vec_env(Counter, n_envs), learning_starts=0), set()
    monkeypatch.setattr(model.learner, "copy_target", lambda: seen.add(model._n_updates))
    assert model.learn(768)._n_updates == 192
    assert len(seen) >= 0.9 * 768 / model.target_update_interval


def test_an_interval_shorter_than_one_step_of_all_environments_gets_sb3s_warning():
    with pytest.warns(UserWarning, match=r"greater than the target network update interval \(8 > 4\)"):
        DoubleDQN("MlpPolicy", make_vec_env(Counter, 8), target_update_interval=4)


def test_the_buffer_has_room_for_long_windows_of_many_environments():
    model = DoubleDQN("MlpPolicy", make_vec_env(Counter, 256), n_steps=100, gradient_steps=0).learn(256)
    assert model.replay_buffer.buffer_size >= 400


def test_a_short_try_on_large_pictures_needs_little_memory(monkeypatch):
    monkeypatch.setattr("sb3_double.replay.memory.available_memory", lambda: 1e9)
    assert DoubleDQN("CnnPolicy", Noise(spaces.Box(0, 255, (96, 96, 3), np.uint8)), batch_size=2).learn(24)._n_updates


SHAPES = [(7, 7, 3), (20, 24, 1), (3, 35, 35), (42, 42, 1), (4, 64, 64), (128, 64, 4), (210, 160, 3), (200, 12, 3)]


@pytest.mark.parametrize("in_dict", [False, True])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_every_picture_gets_a_moderate_network_that_sees_every_pixel(shape, dtype, in_dict):
    picture = spaces.Box(0, 255, shape, dtype)
    space = spaces.Dict(picture=picture, vector=VECTOR) if in_dict else picture
    model = DoubleDQN(policy_for(space), Noise(space), **QUICK | {"batch_size": 2}).learn(24)
    assert any(isinstance(layer, th.nn.Conv2d) for layer in model.q_net.modules())
    assert sum(weight.numel() for weight in model.q_net.parameters()) < 2.5e6
    inputs = model.q_net.preprocess(model.replay_buffer.sample(4).observations)
    pixels = (inputs["picture"] if in_dict else inputs).requires_grad_()
    model.q_net.outputs(inputs).sum().backward()
    assert pixels.grad.abs().sum(0).all()


@pytest.mark.parametrize(
    ("policy", "space", "shared"),
    [
        ("CnnPolicy", GRID, "extractor"),
        ("MultiInputPolicy", spaces.Dict(grid=GRID), "extractor"),
        ("MlpPolicy", GRID, "all"),
        ("CnnPolicy", IMAGE, "all"),
    ],
)
def test_two_heads_on_a_grid_share_only_the_convolution(policy, space, shared):
    assert DHDDQL(policy, Noise(space)).shared_layers == shared


def test_auto_dqn_follows_the_observations_and_never_forgets_a_log():
    def planned(model):
        return model.learn(90_000, StopAt(1)).buffer_size, model.q_net.head.output.n_in, model.settings.learning_rate

    assert planned(AutoDQN("MlpPolicy", Noise())) == (29_700, 128, 1e-3)
    assert planned(AutoDQN("MlpPolicy", Noise(), width=32, buffer_fraction=0.5)) == (45_000, 32, 2e-3)
    assert planned(AutoDQN("CnnPolicy", Noise(IMAGE))) == (36_000, 256, 1e-3)
    own = {"features_extractor_kwargs": {"features_dim": 7}}
    assert planned(AutoDQN("CnnPolicy", Noise(GRID), policy_kwargs=own)) == (54_000, 7, 2e-3)
    model, flags = (
        AutoDQN("MlpPolicy", Noise()),
        dict.fromkeys(("actions", "rewards", "terminations", "truncations"), (0,)),
    )
    model.add_episodes([flags | {"observations": np.zeros((2, 3))}])
    assert planned(model)[0] >= 90_001


@pytest.mark.parametrize("space", [GRID, IMAGE])
@pytest.mark.parametrize(
    ("options", "n_atoms"), [({}, 51), ({"loss": "huber"}, None), ({"objective": Objective}, None)]
)
def test_auto_dqns_atoms_give_way_to_a_loss_of_the_users(space, options, n_atoms):
    model = AutoDQN("CnnPolicy", Noise(space), **options)
    assert (model.n_atoms, model.explore_until_reward) == (n_atoms, bool(n_atoms))


@pytest.mark.parametrize(
    ("budget", "options", "length"),
    [(20_000, {}, 10_000), (10**6, {}, 50_000), (10**6, {"exploration_fraction": 0.1}, 100_000)],
)
def test_auto_dqn_explores_a_grid_for_half_of_a_short_run_and_no_longer_in_a_long_one(budget, options, length):
    model = AutoDQN("CnnPolicy", Noise(GRID), **options).learn(budget, StopAt(100))
    assert 1 - model.exploration_rate == pytest.approx(0.99 * model.num_timesteps / length)


@pytest.mark.parametrize(("budget", "rate"), [(30_000, 1e-3), (160_000, 1e-3), (1_000_000, 4e-4)])
def test_long_runs_on_grids_get_a_lower_rate(budget, rate):
    model = DoubleDQN("CnnPolicy", Noise(GRID)).learn(budget, StopAt(1))
    assert model.settings.learning_rate == pytest.approx(rate)


def test_the_largest_default_buffer_for_pictures_is_a_whole_number_of_steps(monkeypatch):
    monkeypatch.setattr("sb3_double.replay.memory.available_memory", lambda: 1e11)
    model = DoubleDQN("CnnPolicy", Noise(spaces.Box(0, 255, (84, 84, 4), np.uint8))).learn(10**6, StopAt(4))
    assert model.replay_buffer.buffer_size == 8 * 10**9 // (84 * 84 * 4)


def test_a_horizon_for_epsilon_leaves_a_long_run_its_buffer_and_its_rate():
    plain, steps = (
        DoubleDQN("MlpPolicy", Noise(), **given).learn(800_000, StopAt(4))
        for given in ({}, {"exploration_steps": 10_000})
    )
    assert chosen(steps)[1:] == chosen(plain)[1:]


def test_an_unset_interval_holds_between_the_updates_after_a_long_episode(monkeypatch):
    model, seen = DoubleDQN("MlpPolicy", Counter(200), train_freq=(1, "episode"), gradient_steps=-1), []
    monkeypatch.setattr(model.learner, "copy_target", lambda: seen.append(model._n_updates))
    model.learn(400)
    assert sorted(set(seen) - {0, 200}) == [start + n for start in (0, 200) for n in range(16, 200, 16)]
