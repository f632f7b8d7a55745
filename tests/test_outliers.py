"""Glitches, heavy tails and a change of units leave the scales of observations fit for the ordinary ones."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from sign import Sign
from tasks import IMAGE, QUICK, Noise, assert_same_weights

from sb3_double import DoubleDQN
from sb3_double.learning.standardization import InputScale


def observed(batches, positions=()):
    batches = [th.tensor(rows, dtype=th.float32) for rows in batches]
    scale = InputScale(batches[0][:1], positions)
    for rows in batches:
        scale.observe(rows)
    return scale


@pytest.mark.parametrize("glitch", [-9999, 1e30, np.finfo(np.float32).max])
@pytest.mark.parametrize(("shape", "positions"), [((2,), ()), ((2, 3, 3), (2, 3))])
def test_the_statistics_are_those_of_the_rows_without_a_glitch(glitch, shape, positions):
    rng = np.random.default_rng(0)
    clean = rng.normal(3, 0.1, (40, 128, *shape))
    is_glitch = rng.random(clean.shape) < 0.03 / np.prod(shape[1:])
    scale = observed(np.where(is_glitch, glitch, clean), positions)
    np.testing.assert_allclose(scale.mean, 3, atol=0.01)
    np.testing.assert_allclose(scale.gain, 10, rtol=0.05)
    assert scale(th.full((1, *shape), float(glitch))).abs().max() == 10


def test_a_trace_that_fades_to_nothing_stays_readable():
    trace = 0.75 ** np.arange(400)
    for start in range(0, 400, 10):
        scale = observed([trace[start : start + 64, None]] * 8)
        assert scale(th.tensor(trace[:, None], dtype=th.float32)).isfinite().all()


def test_a_rare_feature_keeps_its_events_and_loses_its_glitch():
    batches = (np.random.default_rng(0).random((30, 128, 1)) < 0.02).astype(float)
    batches[20], batches[20, 0] = 0, -9999  # in a batch with no event beside it
    rest, event = observed(batches)(th.tensor([[0.0], [1.0]])).flatten()
    assert (rest, event) == (pytest.approx(-0.14, abs=0.04), pytest.approx(5, abs=0.5))


def test_a_heavy_tail_leaves_the_bulk_readable_and_keeps_its_order():
    scale = observed(1 + np.random.default_rng(0).pareto(0.7, (100, 128, 1)))
    quantiles = (1 - th.tensor([[0.25], [0.75], [0.9], [0.99], [0.999]])) ** (-1 / 0.7)
    assert scale(quantiles).flatten().diff().min() > 0.3


@pytest.mark.parametrize("earlier", [1e-6, 1e3, 1e30])
def test_the_statistics_follow_a_change_of_units(earlier):
    batches = np.random.default_rng(0).normal(3, 1, (60, 128, 1))
    batches[:50] *= earlier
    inputs = observed(batches)(th.tensor([[2.0], [4.0]]))
    assert 1 < inputs[1] - inputs[0] < 4  # two standard deviations


def test_what_was_common_stays_ordinary_when_most_rows_come_to_rest():
    rng = np.random.default_rng(0)
    batches = rng.normal(0, 1, (60, 128, 1))
    batches[30:] *= np.where(rng.random((30, 128, 1)) < 0.85, 1e-7, 1)
    assert 1 < observed(batches).gain < 2.5


@pytest.mark.parametrize(("dtype", "glitch"), [(np.float32, 1e30), (np.float64, 1e300), (np.int64, -(2**62))])
def test_an_agent_learns_after_a_glitch_in_its_first_observation(dtype, glitch):
    task = Sign(100, 0, dtype)
    env = TransformObservation(task, lambda obs: obs if task.total else np.full_like(obs, glitch), None)
    model = DoubleDQN("MlpPolicy", env, gamma=0, learning_starts=0, seed=0).learn(1_000)
    assert task.share_right(model) > 0.9


@pytest.mark.parametrize(("gain", "origin", "dtype"), [(1e4, 0, np.float32), (1, 1e12, np.float64)])
def test_an_agent_learns_in_an_environment_with_other_units(gain, origin, dtype):
    model = DoubleDQN("MlpPolicy", Sign(gain, origin, dtype), gamma=0, seed=0).learn(500)
    model.set_env(task := Sign(dtype=dtype))
    with pytest.warns(UserWarning, match="other units"):
        assert task.share_right(model.learn(2_000)) > 0.9
    assert model.replay_buffer.size() == 2_000 - 256


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("gain", [1, 5])
def test_a_new_environment_in_like_units_keeps_the_buffer(gain):
    model = DoubleDQN("MlpPolicy", Sign(), gradient_steps=0, seed=0).learn(300)
    model.set_env(Sign(gain))
    assert model.learn(300).replay_buffer.size() == 600


def test_a_log_in_other_units_is_pointed_out_and_kept():
    model = DoubleDQN("MlpPolicy", Sign(), gradient_steps=0, seed=0)
    flags = dict.fromkeys(("actions", "rewards", "terminations", "truncations"), np.zeros(300, int))
    model.add_episodes([flags | {"observations": np.linspace(-1e3, 1e3, 301, dtype=np.float32)[:, None]}])
    with pytest.warns(UserWarning, match="Convert the log"):
        assert model.learn(300).replay_buffer.size() == 600


def with_glitches():
    space = spaces.Box(-np.inf, np.inf, (3,))
    return TransformObservation(Noise(), lambda obs: np.where(obs > 0.9, np.float32(1e4), obs), space)


def test_tails_are_the_same_on_the_fast_path_in_a_file_and_in_a_graph(tmp_path):
    model, plain = (DoubleDQN("MlpPolicy", with_glitches(), eager=eager, **QUICK).learn(80) for eager in (False, True))
    assert model.q_net.inputs.scale.has_tails
    assert_same_weights(model, plain, atol=1e-3, rtol=1e-3)
    model.save(tmp_path / "model")
    assert_same_weights(DoubleDQN.load(tmp_path / "model"), model)
    model.export(tmp_path / "model.pt2")
    values = th.export.load(tmp_path / "model.pt2").module()(obs := th.tensor([[50.0, 0, -1e30]]))["q_values"]
    np.testing.assert_allclose(values, model.q_values(obs.numpy())[0], atol=1e-4)


def test_the_target_follows_weights_that_were_loaded_into_the_online_network_alone():
    trained, model = (DoubleDQN("MlpPolicy", with_glitches(), **QUICK) for _ in range(2))
    model.q_net.load_state_dict(trained.learn(80).q_net.state_dict())
    model.policy.update_target(1.0)
    th.testing.assert_close(model.q_net_target.state_dict(), trained.q_net.state_dict())


def test_an_untrained_models_weights_load_into_a_trained_one():
    fresh, trained = (DoubleDQN("MlpPolicy", "CartPole-v1", seed=seed) for seed in range(2))
    trained.learn(60).set_parameters(fresh.get_parameters())
    th.testing.assert_close(trained.policy.state_dict(), fresh.policy.state_dict())


def test_a_new_environment_keeps_a_buffer_of_pictures():
    options = {"learning_starts": 1000, "train_freq": 1, "buffer_size": 1000}
    model = DoubleDQN("CnnPolicy", Noise(IMAGE), **options).learn(300)
    model.set_env(Noise(IMAGE))
    assert model.learn(300, reset_num_timesteps=False).replay_buffer.size() == 600
