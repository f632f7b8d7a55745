"""The loop that plays episodes, with SB3's `evaluate_policy` as the oracle."""

import copy
import inspect
import itertools
import warnings
from unittest.mock import Mock

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TransformReward
from stable_baselines3.common import evaluation
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper, VecMonitor

from sb3_double import evaluate_policy
from sb3_double.playing import play


class Remembering:
    """Its action depends on how long ago its episode started, which only `state` and `episode_start` tell it."""

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        ages = np.where(episode_start, 0, 0 if state is None else state[0] + 1)
        return (ages // (2 if deterministic else 3)) % 2, (ages,)


class Lives(gym.Wrapper):
    """Ends an episode every four steps, and goes on with the same game."""

    steps, is_over = 0, True

    def reset(self, **kwargs):
        return self.env.reset(**kwargs) if self.is_over else (self.obs, {})

    def step(self, action):
        self.obs, reward, self.is_over, truncated, info = self.env.step(action)
        self.steps += 1
        return self.obs, reward, self.is_over or self.steps % 4 == 0, truncated, info


def unmonitored():
    return DummyVecEnv([lambda: TransformReward(gym.make("CartPole-v1"), lambda reward: reward / 4)] * 3)


ENVS = {
    "one": lambda: make_vec_env("CartPole-v1"),
    "more than episodes": lambda: make_vec_env("CartPole-v1", 9),
    "lives": lambda: make_vec_env("CartPole-v1", 3, wrapper_class=Lives),
    "vector monitor": lambda: VecMonitor(unmonitored()),
    "no monitor": unmonitored,
}


def outcome(function, make_env, **arguments):
    """The result, the locals at each call of the callback, and how often it rendered and warned."""
    env, seen = make_env(), []
    env.seed(0)
    env.render = Mock()

    def callback(local, _):
        values = copy.deepcopy({key: local[key] for key in local.keys() - {"env", "model", "callback", "turns"}})
        for info in values["infos"]:
            info.get("episode", {}).pop("t", None)
        seen.append(values)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = function(Remembering(), env, 7, callback=callback, **arguments)
    return result, seen, env.render.call_count, sum("Monitor" in str(each.message) for each in caught)


@pytest.mark.parametrize("make_env", ENVS.values(), ids=ENVS)
@pytest.mark.parametrize(
    "arguments", [{}, {"deterministic": False, "return_episode_rewards": True, "render": True, "warn": False}]
)
def test_results_and_locals_are_sb3s(make_env, arguments):
    result, seen, *counts = outcome(evaluate_policy, make_env, **arguments)
    sb3_result, sb3_seen, *sb3_counts = outcome(evaluation.evaluate_policy, make_env, **arguments)
    assert (result, counts) == (sb3_result, sb3_counts)
    for ours, sb3s in zip(seen, sb3_seen, strict=True):
        del sb3s["Monitor"]  # an import
        # SB3 stops telling the agent about episodes in an environment that has played its share.
        counted = sb3s["episode_counts"] < sb3s["episode_count_targets"]
        names = sb3s.keys() if counted.all() else {"i", "reward", "done", "info", "episode_rewards", "episode_counts"}
        np.testing.assert_equal({name: ours[name] for name in names}, {name: sb3s[name] for name in names})


def test_the_arguments_and_the_threshold_are_sb3s():
    ours, sb3s = (inspect.signature(each).parameters for each in (evaluate_policy, evaluation.evaluate_policy))
    assert [(name, ours[name].default) for name in ours] == [(name, sb3s[name].default) for name in sb3s]
    assert evaluate_policy(Remembering(), gym.make("CartPole-v1"), reward_threshold=1)[0] > 1
    with pytest.raises(AssertionError, match="below threshold"):
        evaluate_policy(Remembering(), gym.make("CartPole-v1"), reward_threshold=500)


class Overwriting(VecEnvWrapper):
    def reset(self):
        self.obs = self.venv.reset()
        return self.obs

    def step_async(self, actions):
        self.venv.step_async(actions.copy())
        actions[:] = 9

    def step_wait(self):
        self.obs[:], *rest = self.venv.step_wait()
        return self.obs, *rest


def test_a_turn_keeps_what_the_agent_saw_and_did_when_the_environment_overwrites_it():
    plain, overwriting = (make_vec_env("CartPole-v1", 2, seed=0) for _ in range(2))
    turns = zip(play(Remembering(), plain), play(Remembering(), Overwriting(overwriting)), strict=True)
    for expected, turn in itertools.islice(turns, 30):
        np.testing.assert_equal((turn.observations, turn.actions), (expected.observations, expected.actions))
