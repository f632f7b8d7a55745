"""Unset values follow the observation, the step budget and the number of environments.

The tests hold for any sound choice of the numbers, so that tuning them changes nothing here.
"""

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


def planned(agent, budget, space=VECTOR, **options):
    return agent(policy_for(space), Noise(space), **options).learn(budget, StopAt(2))


def steps_of_exploring(model):
    """Where the line that ε has started on ends."""
    first, last = model.exploration_initial_eps, model.exploration_final_eps
    return model.num_timesteps * (first - last) / (first - model.exploration_rate)


def test_a_short_run_trains_and_says_what_it_chose(capsys):
    model = DoubleDQN("MlpPolicy", Noise(), verbose=1)
    seen = rates(model, 600, log_interval=None)
    assert model._n_updates > 0.85 * 600 * model.updates_per_step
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
    assert model.learn(100)._n_updates > 0.8 * 100 * model.updates_per_step
    assert model.learn(10**6, StopAt(200), reset_num_timesteps=False)._n_updates > 0.9 * 200 * model.updates_per_step


def test_learning_starts_early_in_a_short_horizon_for_epsilon():
    model = DoubleDQN("MlpPolicy", Noise(), exploration_steps=120).learn(10**6, StopAt(40))
    assert model._n_updates


@pytest.mark.parametrize("changes", [{"exploration_steps": 50}, {"learning_rate": 2e-3, "learning_rate_steps": 5_000}])
def test_fine_tuning_starts_the_rate_again(changes, tmp_path):
    first_rate = rates(model := DoubleDQN("MlpPolicy", Noise()), 600).max()
    model.save(tmp_path / "model")
    tuned = DoubleDQN.load(tmp_path / "model", Noise(), **changes)
    assert rates(tuned, 200, reset_num_timesteps=False)[-1] > 0.75 * changes.get("learning_rate", first_rate)


def test_a_given_train_freq_has_sb3s_one_update_whenever_it_is_given():
    model = DoubleDQN("MlpPolicy", make_vec_env(Counter, 16))
    model.train_freq = 8
    assert model.gradient_steps == 1


@pytest.mark.parametrize("n_envs", [1, 2, 3, 6, 64])
def test_updates_and_target_copies_for_each_step_hardly_depend_on_the_environments(n_envs, monkeypatch):
    model, seen = DoubleDQN("MlpPolicy", make_vec_env(Counter, n_envs), learning_starts=0), set()
    monkeypatch.setattr(model.learner, "copy_target", lambda: seen.add(model._n_updates))
    assert model.learn(768)._n_updates == 768 * planned(DoubleDQN, 768).updates_per_step
    assert len(seen) >= 0.9 * 768 / model.target_update_interval


def test_an_interval_shorter_than_one_step_of_all_environments_gets_sb3s_warning():
    with pytest.warns(UserWarning, match=r"greater than the target network update interval \(8 > 4\)"):
        DoubleDQN("MlpPolicy", make_vec_env(Counter, 8), target_update_interval=4)


def test_the_buffer_has_room_for_long_windows_of_many_environments():
    model = DoubleDQN("MlpPolicy", make_vec_env(Counter, 256), n_steps=100, gradient_steps=0).learn(256)
    assert model.replay_buffer.buffer_size >= 2 * model.n_steps  # for each environment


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


@pytest.mark.parametrize("space", [VECTOR, GRID, IMAGE])
def test_auto_dqn_takes_a_given_width_and_share_of_the_run(space):
    model = planned(AutoDQN, 90_000, space, width=24, buffer_fraction=0.5)
    assert (model.replay_buffer.buffer_size, model.q_net.head.output.n_in) == (45_000, 24)


def test_auto_dqn_leaves_the_size_of_the_features_to_the_user():
    model = AutoDQN("CnnPolicy", Noise(GRID), policy_kwargs={"features_extractor_kwargs": {"features_dim": 7}})
    assert model.q_net.head.output.n_in == 7


def test_a_wider_network_gets_a_lower_rate():
    narrow, wide = (planned(AutoDQN, 90_000, width=width).settings.learning_rate for width in (32, 512))
    assert wide < narrow


def test_a_log_is_never_forgotten():
    model = AutoDQN("MlpPolicy", Noise(), buffer_fraction=0.3)
    flags = dict.fromkeys(("actions", "rewards", "terminations", "truncations"), (0,))
    model.add_episodes([flags | {"observations": np.zeros((2, 3))}])
    assert model.learn(90_000, StopAt(1)).replay_buffer.buffer_size > 90_000


@pytest.mark.parametrize("space", [GRID, IMAGE])
@pytest.mark.parametrize("options", [{}, {"loss": "huber"}, {"objective": Objective}])
def test_auto_dqns_atoms_give_way_to_a_loss_of_the_users(space, options):
    model = AutoDQN("CnnPolicy", Noise(space), **options)
    assert bool(model.n_atoms) == model.explore_until_reward == (not options)


@pytest.mark.parametrize("agent", [DoubleDQN, AutoDQN])
@pytest.mark.parametrize("space", [VECTOR, GRID, IMAGE])
def test_any_budget_leaves_most_of_its_steps_for_learning_and_many_for_the_learned_policy(agent, space):
    model = agent(policy_for(space), Noise(space), gradient_steps=0).learn(100)
    assert model.exploration_rate == pytest.approx(model.exploration_final_eps)
    assert model.exploration_final_eps <= 0.1
    for budget in (1_000, 30_000, 10**6):
        model = planned(agent, budget, space)
        assert model.learning_starts < steps_of_exploring(model) < 0.75 * budget
        assert max(model.learning_starts, model.target_update_interval) <= 0.1 * budget


def test_auto_dqn_explores_a_grid_no_longer_in_a_longer_run_unless_it_is_given_a_fraction():
    short, long, longer = (steps_of_exploring(planned(AutoDQN, budget, GRID)) for budget in (20_000, 10**6, 4 * 10**6))
    assert short < long == pytest.approx(longer)
    assert steps_of_exploring(planned(AutoDQN, 10**6, GRID, exploration_fraction=0.3)) == pytest.approx(300_000)


def test_only_long_runs_on_grids_get_a_lower_rate():
    budgets = 3_000, 30_000, 10**6, 4 * 10**6
    tiny, short, long, longer = (planned(DoubleDQN, budget, GRID).settings.learning_rate for budget in budgets)
    assert tiny == short > long > longer


@pytest.mark.parametrize("agent", [DoubleDQN, AutoDQN])
def test_the_buffer_of_a_long_run_on_pictures_fills_much_of_an_ordinary_machine_and_no_more(agent, monkeypatch):
    monkeypatch.setattr("sb3_double.replay.memory.available_memory", lambda: 12e9)
    space = spaces.Box(0, 255, (84, 84, 4), np.uint8)  # Its frames are random, so none is shared.
    size = planned(agent, 10**7, space).replay_buffer.buffer_size
    assert isinstance(size, int)
    assert 4e9 < size * np.prod(space.shape) < 12e9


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
    interval = model.target_update_interval
    assert interval < 100
    assert sorted(set(seen) - {0, 200}) == [start + n for start in (0, 200) for n in range(interval, 200, interval)]
