"""Gymnasium's own vector environments, against SB3's `DummyVecEnv` and against the tasks' own rules."""

import copy
import pickle
from functools import partial

import ale_py
import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import vector as wrappers
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from tasks import DIALS, NESTED, QUICK, QUICK_WORKERS, Counter, Noise, Watch, assert_same_weights

from sb3_double import (
    AutoDQN,
    DoubleDQN,
    FlattenNested,
    GymnasiumVecEnv,
    RecordActionMasks,
    evaluate_policy,
    measure_overestimation,
)

gym.register_envs(ale_py)
in_workers = partial(AsyncVectorEnv, context=QUICK_WORKERS["start_method"])


def wrapped(*args, **kwargs):
    return VectorWrapper(SyncVectorEnv(*args, **kwargs))


class Seeded(Noise):
    """Whatever the actions, a seed gives one sequence of steps. The mask is in `info` alone."""

    def reset(self, **kwargs):
        return super().reset(**kwargs)[0], {"action_mask": self.mask}

    def step(self, action):
        obs, reward, terminated, truncated, _ = super().step(action)
        mask = self.mask & (not terminated)
        return obs, reward, terminated, truncated, {"action_mask": mask, "is_success": reward > 0}

    def __init__(self, **kwargs):
        super().__init__(masked=True, **kwargs)
        del self.action_masks


def rows(model, n_rows=None):
    """Each environment's stored steps, with all that the buffer knows of them but the actions."""
    buffer, timeline = model.replay_buffer, model.replay_buffer.timeline
    slots = np.arange((n_rows or buffer.size()) * buffer.n_envs)
    steps = buffer.transitions(slots)._asdict() | {"masks": timeline.masks[slots], "next": timeline.next_masks[slots]}
    return {name: value for name, value in steps.items() if name != "actions"}


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", [SyncVectorEnv, wrapped, in_workers, partial(in_workers, shared_memory=False)])
def test_every_mode_stores_the_steps_of_dummy_vec_env(kind, mode):
    def train(env):
        model = DoubleDQN("MultiInputPolicy", env, action_masking=True, n_steps=3, **QUICK | {"buffer_size": 999})
        model.learn(240).env.close()
        return model

    def task():
        return Seeded(space=copy.deepcopy(NESTED), actions=DIALS)

    ours = train(kind([task] * 3, autoreset_mode=mode))
    stock = train(make_vec_env(task, 3, wrapper_class=FlattenNested))
    th.testing.assert_close(rows(ours, 55), rows(stock, 55), rtol=0, atol=0)
    games = [{(round(game["r"], 4), game["l"]) for game in model.ep_info_buffer} for model in (ours, stock)]
    assert len(games[0]) > 15 and games[0] <= games[1]
    assert len(ours.ep_success_buffer) == len(ours.ep_info_buffer) == ours._episode_num
    if not getattr(ours.env, "has_idle_steps", False):
        assert_same_weights(ours, stock)


def test_the_batched_cartpole_stores_only_what_physics_gives():
    model = AutoDQN("MlpPolicy", gym.make_vec("CartPole-v1", 4, max_episode_steps=20), n_steps=1, seed=0).learn(800)
    buffer, single = model.replay_buffer, gym.make("CartPole-v1").unwrapped
    steps = buffer.transitions(np.arange(buffer.timeline.size))
    assert 700 < len(steps.actions) < 800
    for obs, action, next_obs, done, reward in zip(*(column.numpy() for column in steps[:5]), strict=True):
        single.state, single.steps_beyond_terminated = obs, None
        expected = single.step(action.item())
        np.testing.assert_allclose(next_obs, expected[0], atol=1e-5)
        assert (reward, done) == expected[1:3]
    assert steps.dones.any() and buffer.timeouts.any()
    scores, lengths = evaluate_policy(model, gym.make_vec("CartPole-v1", 2), 4, return_episode_rewards=True)
    assert scores == lengths


def counters(*lengths):
    return wrapped([partial(Counter, length) for length in lengths])


@pytest.mark.parametrize("buffer", [None, NStepReplayBuffer])
def test_an_environment_that_runs_far_ahead_loses_steps_but_gets_no_false_window(buffer):
    settings = QUICK | {"buffer_size": 999, "learning_starts": 999, "replay_buffer_class": buffer}
    model = DoubleDQN("MlpPolicy", counters(1, 10**6), n_steps=3, gamma=1, **settings).learn(800)
    sample = model.replay_buffer.sample(2_000)
    th.testing.assert_close(sample.next_observations - sample.observations, sample.rewards)
    assert model.replay_buffer.size() == 200 < sample.observations.max()
    assert not sample.dones.any()


def test_sb3s_wrappers_see_each_episode_from_its_first_observation():
    def stored(env):
        env = VecNormalize(VecFrameStack(env, 2))
        return rows(DoubleDQN("MlpPolicy", env, **QUICK).learn(40), 12)

    stock = stored(make_vec_env(partial(Counter, 3), 2))
    th.testing.assert_close(stored(GymnasiumVecEnv(counters(3, 3))), stock, atol=1e-4, rtol=0)


def test_exploring_steps_keep_their_marks():
    env = GymnasiumVecEnv(counters(2, 5))
    model, is_idle = DoubleDQN("MlpPolicy", env, greedy_returns=True, **QUICK), Watch(lambda _: env.is_idle.copy())
    # Whoever took action 1 counts as having explored.
    model.parts.actor.observe = lambda obs, next_obs, actions: (actions.nonzero()[0], None)
    timeline = model.learn(120, is_idle).replay_buffer.timeline
    assert np.any(is_idle.seen) and timeline.explored.any()
    np.testing.assert_array_equal(timeline.explored, timeline.actions)


def test_a_memory_starts_with_its_episode():
    def task(length):
        (env := Counter(length)).action_space = spaces.Discrete(1)
        return env

    def memories(kind):
        model = DoubleDQN("MlpPolicy", kind([partial(task, 2), partial(task, 5)]), memory="summary", **QUICK)
        return model.learn(60).replay_buffer.timeline.memories[:36]

    np.testing.assert_array_equal(memories(wrapped), memories(SyncVectorEnv))


def test_the_measure_leaves_idle_steps_out():
    model = DoubleDQN("MlpPolicy", counters(4, 4), **QUICK)
    expected = measure_overestimation(model, Counter(4), 2).bias
    assert measure_overestimation(model, n_episodes=2).bias == pytest.approx(expected)
    assert measure_overestimation(model, counters(4, 4), 2).bias == pytest.approx(expected)


def test_an_evaluation_on_the_users_own_vector_environment_cuts_the_episode():
    model = DoubleDQN("MlpPolicy", env := counters(7), train_freq=1, **QUICK).learn(3)
    assert evaluate_policy(model, env, 1)[0] == 7
    model.learn(2, reset_num_timesteps=False)
    assert model.replay_buffer.next_observations[:5].ravel().tolist() == [1, 2, 3, 1, 2]


def test_scores_are_those_of_a_recorder_further_in():
    env = wrappers.TransformReward(wrappers.RecordEpisodeStatistics(counters(3)), lambda rewards: rewards / 10)
    assert {game["r"] for game in DoubleDQN("MlpPolicy", env, **QUICK).learn(12).ep_info_buffer} == {3}


@pytest.mark.parametrize("kind", [wrapped, in_workers])
def test_the_single_environments_methods_and_attributes_are_reached(kind):
    env = GymnasiumVecEnv(kind([lambda: RecordActionMasks(Noise(masked=True))] * 2))
    assert DoubleDQN("MlpPolicy", env, **QUICK).learn(100).action_masking
    env.set_attr("masked", False)
    assert env.get_attr("masked", 1) == [False] and not env.has_attr("missing")
    with pytest.raises(AttributeError, match="missing"):
        env.env_method("missing")
    with pytest.raises(ValueError, match="one by one"):
        env.set_attr("masked", True, 0)
    env.close()


def test_structured_actions_are_batched():
    class Echo(Counter):
        action_space = spaces.Dict(gear=spaces.Discrete(3), pedal=spaces.Box(0, 1, (1,)))

        def step(self, action):
            return action["gear"] + action["pedal"].astype(np.float32), *super().step(action)[1:]

    env = GymnasiumVecEnv(wrapped([Echo] * 2))
    env.reset()
    actions = np.array([{"gear": gear, "pedal": np.float32([0.5])} for gear in (2, 1)])
    assert env.step(actions)[0].tolist() == [[2.5], [1.5]]


def test_ales_two_modes_store_the_same_frames():
    def stored(mode):
        env = gym.make_vec("ALE/Pong-v5", 2, autoreset_mode=mode, max_num_frames_per_episode=80, noop_max=0)
        model = DoubleDQN("CnnPolicy", env, exploration_initial_eps=0, **QUICK | {"learning_starts": 999})
        model._sample_action = lambda *_: (np.zeros(2, int),) * 2
        return rows(model.learn(120), 50)

    th.testing.assert_close(stored("NextStep"), stored("SameStep"))


def test_an_environment_that_breaks_the_protocol_is_refused():
    env = wrapped([partial(Counter, 2)], autoreset_mode=AutoresetMode.SAME_STEP)
    env.unwrapped.autoreset_mode = AutoresetMode.NEXT_STEP
    model = DoubleDQN("MlpPolicy", env)
    env.unwrapped.autoreset_mode = AutoresetMode.SAME_STEP
    with pytest.raises(ValueError, match="true mode"):
        model.learn(4)
    with pytest.raises(ValueError, match="batch_size"):
        DoubleDQN("CnnPolicy", gym.make_vec("ALE/Pong-v5", 2, batch_size=1), **QUICK).learn(4)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_of_a_training_environment_steps_itself(duplicate):
    model = DoubleDQN("MlpPolicy", env := Counter(), train_freq=1, **QUICK).learn(3)
    (twin := duplicate(env)).step(0)
    assert (env.t, twin.t) == (3, 4) and vars(twin).keys() == {"length", "fault", "total", "t"}
    assert model.learn(1, reset_num_timesteps=False).env.get_attr("t") == [4]


def test_many_episodes_that_end_together_give_one_log():
    model, logged = DoubleDQN("MlpPolicy", make_vec_env(partial(Counter, 1), 10), **QUICK), []
    model.dump_logs = lambda: logged.append(model._episode_num)
    model.learn(40)
    assert logged == [8, 20, 28, 40]
