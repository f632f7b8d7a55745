"""Tuples and nested Dicts learn as the flat Dict of their parts does."""

import re
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common import evaluation
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv
from tasks import NESTED, QUICK, QUICK_WORKERS, VECTOR, Noise, assert_same_weights

from sb3_double import DoubleDQN, FlattenNested, evaluate_policy, measure_overestimation


def by_hand(obs):
    return {"arm/0": obs["arm"][0], "arm/1/grip": obs["arm"][1]["grip"], "day": obs["day"]}


def test_a_nested_task_learns_as_its_flat_twin(tmp_path):
    flat = gym.wrappers.TransformObservation(Noise(NESTED), by_hand, spaces.Dict(by_hand(NESTED)))
    twin = DoubleDQN("MultiInputPolicy", flat, **QUICK).learn(60)
    for env in (Noise(NESTED), make_vec_env(lambda: Noise(NESTED), wrapper_class=FlattenNested)):
        assert_same_weights(model := DoubleDQN("MlpPolicy", env, **QUICK).learn(60), twin)
    model.save(tmp_path / "model")
    rows = [NESTED.sample() for _ in range(3)]
    expected = np.hstack([twin.q_values(by_hand(row)) for row in rows])
    loaded = DoubleDQN.load(tmp_path / "model")
    np.testing.assert_allclose(loaded.q_values(rows), expected, atol=1e-6)
    assert loaded.predict(rows[0], deterministic=True)[0] == expected[0, 0].argmax()
    assert len(evaluate_policy(loaded, Noise(NESTED), 3, return_episode_rewards=True)[0]) == 3
    assert np.isfinite(measure_overestimation(loaded, Noise(NESTED), 2).bias)


@pytest.mark.parametrize("workers", [{}, {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": QUICK_WORKERS}])
def test_tuples_in_a_vector_environment(workers):
    env = make_vec_env("Blackjack-v1", 2, **workers)
    model = DoubleDQN("MlpPolicy", env, **QUICK).learn(100)
    batch = model.replay_buffer.sample(200)
    has_stuck = batch.actions == 0  # which ends the game, with the same cards
    assert all((batch.observations[key] == batch.next_observations[key])[has_stuck].all() for key in "012")
    assert len(evaluation.evaluate_policy(model, env, 4, return_episode_rewards=True)[0]) == 4
    assert np.isfinite(measure_overestimation(model, n_episodes=2).bias)
    env.close()


@pytest.mark.slow
def test_blackjack_just_works():
    model = DoubleDQN("MlpPolicy", "Blackjack-v1", seed=0).learn(12_000)
    assert [model.predict(hand, deterministic=True)[0] for hand in ((20, 6, 0), [11, 10, 0])] == [0, 1]
    with pytest.raises(ValueError, match=r"has the parts \['0', '1'\]"):
        model.predict((20, 6))
    with pytest.raises(ValueError, match="pass obs alone"):
        model.predict(gym.make("Blackjack-v1").reset())


@pytest.mark.parametrize(
    ("space", "reason"),
    [
        (spaces.Tuple([VECTOR, spaces.Text(3)]), "'1' is a Text"),
        (spaces.Graph(VECTOR, None), "The observation is a Graph.*TransformObservation"),
        (spaces.Dict(a=VECTOR, b=spaces.Dict(c=VECTOR, d=spaces.Text(3))), "'b/d' is a Text.*TransformObservation"),
        (spaces.Dict({"a/b": VECTOR, "a": spaces.Dict(b=VECTOR)}), "same path"),
    ],
)
def test_parts_that_cannot_be_read_are_named(space, reason):
    with pytest.raises(ValueError, match=reason):
        DoubleDQN("MlpPolicy", Noise(space))


@pytest.mark.parametrize(
    "space",
    [spaces.Dict(view=NESTED, mission=spaces.Text(3)), spaces.Tuple([spaces.Sequence(VECTOR), VECTOR, spaces.Text(3)])],
)
def test_the_advice_on_a_part_that_is_no_array_works_as_written(space):
    with pytest.raises(ValueError, match="no array of numbers") as refusal:
        DoubleDQN("MlpPolicy", Noise(space))
    advice = re.search(r"gymnasium\S+\(env, .*?\)", str(refusal.value))[0]
    assert DoubleDQN("MlpPolicy", eval(advice, {"gymnasium": gym, "env": Noise(space)}), **QUICK).learn(28)._n_updates


def test_a_pettingzoo_game_is_named():
    game = SimpleNamespace(possible_agents=["red", "blue"], step=print, observation_space=lambda agent: VECTOR)
    with pytest.raises(ValueError, match="PettingZoo game for several players"):
        DoubleDQN("MlpPolicy", game)
