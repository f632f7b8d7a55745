"""Held exploration, against the distribution that it should follow."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from tasks import QUICK, Counter, Noise, assert_same_weights, stored

from sb3_double import DoubleDQN
from sb3_double.learning.exploration import Holds


@pytest.mark.parametrize("epsilon", [1.0, 0.3])
def test_lengths_follow_the_zeta_distribution_and_coins_fall_only_between_holds(epsilon):
    holds, rng, taken = Holds(8, 1), np.random.default_rng(0), []
    for step in range(1, 4_001):  # a random choice is the step's number, and the greedy one is 0
        explores = rng.random(8) < epsilon
        taken.append(holds.apply(step * explores[:, None], explores.nonzero()[0], None, 6, rng)[0][:, 0])
    runs = [(choice, len(list(run))) for env in np.array(taken).T for choice, run in itertools.groupby(env)]
    lengths = np.bincount([length for choice, length in runs if choice])[1:]
    chances = 1 / np.arange(1, 7) ** 2
    assert stats.chisquare(lengths, chances / chances.sum() * lengths.sum()).pvalue > 0.01
    n_greedy = sum(length for choice, length in runs if not choice)
    assert lengths.sum() / (lengths.sum() + n_greedy) == pytest.approx(epsilon, abs=0.01)


@pytest.mark.parametrize(("length", "repeats"), [(1, (0.47, 0.53)), (10**9, (0.75, 0.92))])
def test_a_hold_ends_with_its_episode(length, repeats):
    model = DoubleDQN("MlpPolicy", Counter(length), longest_hold=100, learning_starts=3_000, seed=0).learn(3_000)
    actions = stored(model).actions.flatten()
    assert repeats[0] < (actions[1:] == actions[:-1]).float().mean() < repeats[1]


def test_a_hold_ends_where_a_mask_forbids_it():
    holds, legal = Holds(2, 1), np.array([[True, True], [True, False]])
    holds.choices[:], holds.steps_left[:] = 1, 5
    choices, explorers = holds.apply(np.zeros((2, 1), int), np.zeros(0, int), legal, 100, np.random.default_rng(0))
    assert (choices.tolist(), explorers.tolist(), holds.steps_left.tolist()) == ([[1], [0]], [0], [4, 0])
    env = make_vec_env(lambda: Noise(masked=True), 3)  # which fails on an illegal action
    DoubleDQN("MlpPolicy", env, longest_hold=100, action_masking=True, **QUICK).learn(300)


def test_holds_are_resumed_in_the_middle_of_an_episode(tmp_path):
    def start():
        settings = QUICK | {
            "longest_hold": 100,
            "exploration_final_eps": 1.0,
            "learning_starts": 200,
            "buffer_size": 999,
        }
        return DoubleDQN("MlpPolicy", make_vec_env(Counter, 8), **settings).learn(160)

    whole, stopped = start(), start()
    assert stopped.parts.actor.holds.steps_left.any()
    stopped.save(tmp_path / "model")
    loaded = DoubleDQN.load(tmp_path / "model", stopped.env, force_reset=False)
    loaded.replay_buffer = stopped.replay_buffer
    assert_same_weights(*(each.learn(160, reset_num_timesteps=False) for each in (whole, loaded)))


class Corridor(gym.Env):
    """Action 1 walks on, and action 0 walks into a wall."""

    observation_space = spaces.Dict({"place": spaces.Box(0, np.inf, (1,)), "light": spaces.Discrete(2)})
    action_space = spaces.Discrete(2)

    def __init__(self, stride):
        self.stride = stride

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return self.step(0)[0], {}

    def step(self, action):
        self.place += self.stride * action
        return {"place": np.float32([self.place]), "light": 1}, 0.0, False, False, {}


@pytest.mark.parametrize(
    ("end_stuck_holds", "stride", "wall_is_held"), [(True, 1, False), (False, 1, True), (True, 0, True)]
)
def test_only_stuck_holds_end_and_only_where_observations_show_it(end_stuck_holds, stride, wall_is_held):
    env = VecNormalize(make_vec_env(lambda: Corridor(stride), 4), norm_obs_keys=["place"])
    settings = {"longest_hold": 100, "end_stuck_holds": end_stuck_holds, "learning_starts": 8_000}
    model = DoubleDQN("MultiInputPolicy", env, seed=0, **settings).learn(8_000)
    actions = model.replay_buffer.actions[:2_000, :, 0]
    repeats = [(actions[1:] == action)[actions[:-1] == action].mean() for action in (0, 1)]
    # A hold lasts 3.2 steps on average, and the next one has the same action half of the time.
    held = 1 - 0.5 / 3.17
    assert repeats == pytest.approx([held if wall_is_held else 0.5, held], abs=0.04)
