"""A run learns whenever it is stopped: with a huge budget, with a budget of time, and with very few steps."""

import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env
from tasks import Counter, Noise, StopAt, Watch, assert_same_weights

from sb3_double import AutoDQN, DoubleDQN

CHEAP = {"width": 4, "batch_size": 2, "seed": 0}


@pytest.fixture
def short_stages(monkeypatch):
    monkeypatch.setattr("sb3_double.settings.defaults._FIRST_STAGE", {"vectors": 600})


def state(model):
    return model.exploration_rate, model.learning_rate, model.target_update_interval, model.current_beta


@pytest.mark.usefixtures("short_stages")
def test_a_huge_budget_is_run_in_stages_that_double_the_steps():
    model = DoubleDQN("MlpPolicy", Noise(), prioritized=True, **CHEAP)
    model.learn(10**9, [StopAt(2_300), watch := Watch(state)])
    epsilon, rate, interval, beta = np.array(watch.seen).T
    rates = [
        np.linspace(first, 1 / 40, steps, endpoint=False) for first, steps in ((1, 600), (0.15, 600), (0.15, 1_200))
    ]
    np.testing.assert_allclose(epsilon, np.maximum(1 - 0.95 * np.arange(2_300) / 300, 0.05))
    np.testing.assert_allclose(rate, 2e-3 * np.concatenate(rates)[:2_300])
    assert interval[[599, 600, 1_199, 1_200]].tolist() == [
        round(0.8 * steps**0.5) for steps in (600, 1_200, 1_200, 2_400)
    ]
    assert beta[600] == 1 and model.remaining_timesteps == 10**9 - 2_300


@pytest.mark.usefixtures("short_stages")
def test_a_run_in_stages_resumes_exactly(tmp_path):
    model = DoubleDQN("MlpPolicy", Noise(), **CHEAP).learn(10**9, StopAt(500))
    model.save_checkpoint(tmp_path / "run")
    loaded = DoubleDQN.load_checkpoint(tmp_path / "run", Noise())
    for each in (model, loaded):
        each.set_env(make_vec_env(Noise, seed=1))
        each.learn(each.remaining_timesteps, StopAt(800), reset_num_timesteps=False)
    assert_same_weights(model, loaded)


def test_a_fraction_that_the_user_gives_is_one_of_the_whole_budget():
    model = DoubleDQN("MlpPolicy", Counter(), exploration_fraction=0.5).learn(10**9, StopAt(100))
    assert 1 - model.exploration_rate == pytest.approx(0.95 * 100 / 5e8)


def test_going_on_with_a_small_budget_ends_a_long_warm_up():
    model = DoubleDQN("MlpPolicy", Noise(), **CHEAP).learn(10**6, StopAt(200))
    assert model.learn(400, reset_num_timesteps=False)._n_updates >= 100


class Slowing(Counter):
    """Has its own clock, on which each step takes longer than the one before."""

    def __init__(self, first_step):
        super().__init__(50)
        self.now, self.first_step, self.start_up = 0.0, first_step, 0

    def reset(self, **arguments):
        self.now += self.start_up * (self.total == 0)
        return super().reset(**arguments)

    def step(self, action):
        self.now += self.first_step * (1 + self.total / 500)
        return super().step(action)


@pytest.fixture
def timed(monkeypatch):
    def make(agent, first_step, **options):
        monkeypatch.setattr("sb3_double.parts.deadline.monotonic", lambda: task.now)
        return (task := Slowing(first_step)), agent("MlpPolicy", task, **CHEAP, **options)

    return make


def test_with_a_budget_of_time_the_schedules_follow_the_clock(timed):
    task, model = timed(DoubleDQN, 0.1, prioritized=True)
    watch = Watch(lambda model: (task.now / 300, model.exploration_rate, model.current_beta, model.learning_rate))
    model.learn(seconds=300, callback=watch, progress_bar=True)
    share, epsilon, beta, rate = np.array(watch.seen).T
    assert share[-2] < 1 <= share[-1] and model.remaining_timesteps == 0
    np.testing.assert_allclose(epsilon, np.maximum(1 - 0.95 * share / 0.2, 0.05), atol=0.01)
    np.testing.assert_allclose(beta, 0.4 + 0.6 * share, atol=0.01)
    np.testing.assert_allclose(rate / 2e-3, 1 - share * 39 / 40, atol=0.02)
    assert model._n_updates > 0.9 * model.num_timesteps / 4


def test_a_long_time_is_planned_for_from_the_first_steps_and_a_slow_start_does_not_count(timed):
    task, model = timed(AutoDQN, 1e-4)
    task.start_up = 100
    model.learn(seconds=3_600, callback=StopAt(1_100))
    assert (model.learning_starts, model.updates_per_step) == (20_000, 0.25)
    assert model.learning_rate_steps == pytest.approx(3_500 / 2e-4, rel=0.01)


def test_the_steps_or_the_time_end_a_run_whichever_comes_first(timed):
    task, model = timed(DoubleDQN, 0.1)
    assert model.learn(100, seconds=300).num_timesteps == 100 and model.exploration_rate == 0.05
    task.now = 0
    assert model.learn(10**6, seconds=5, reset_num_timesteps=False).num_timesteps == 141
    assert model.learn(20, reset_num_timesteps=False).num_timesteps >= 161


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), "soon"])
def test_a_bad_time_is_refused_by_name(seconds):
    with pytest.raises(ValueError, match="seconds must be"):
        DoubleDQN("MlpPolicy", Counter()).learn(seconds=seconds)


@pytest.mark.parametrize(("first_step", "is_slow"), [(0.05, True), (1e-5, False)])
def test_a_slow_simulator_gets_more_updates_in_its_time(first_step, is_slow, timed):
    _, model = timed(AutoDQN, first_step, gradient_steps=None)
    model.learn(seconds=400 * first_step if is_slow else 4, callback=StopAt(3_000 - 2_950 * is_slow))
    assert (model.updates_per_step > 0.25) == is_slow


@pytest.mark.parametrize("n_envs", [1, 3, 8])
@pytest.mark.parametrize("updates_per_step", [0.1, 0.25, 1.5])
def test_updates_per_step_holds_with_any_number_of_environments(updates_per_step, n_envs):
    model = DoubleDQN(
        "MlpPolicy", make_vec_env(Counter, n_envs), learning_starts=0, updates_per_step=updates_per_step, **CHEAP
    )
    assert model.learn(120)._n_updates == 120 * updates_per_step


def test_auto_dqns_updates_follow_all_its_steps_and_give_way_to_the_users():
    def updates(steps, **options):
        return AutoDQN("MlpPolicy", Counter(), **options).learn(steps, StopAt(1)).updates_per_step

    assert updates(5_000) > updates(50_000) > updates(100_000) == updates(5_000, train_freq=4) == 0.25
