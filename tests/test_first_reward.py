"""`explore_until_reward` acts at random for exactly as long as all rewards were 0."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env

from sb3_double import DoubleDQN

# Unless it explores, the agent always takes the same action.
GREEDY = {"exploration_initial_eps": 0, "exploration_final_eps": 0, "learning_rate": 0, "learning_starts": 0, "seed": 0}


class Late(gym.Env):
    """Pays once, at a given step."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(1_000)

    def __init__(self, payday, reward):
        self.payday, self.reward, self.actions = payday, reward, []

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        self.actions.append(int(action))
        return 0, self.reward * (len(self.actions) == self.payday), False, False, {}


def n_random_steps(task):
    return np.flatnonzero(np.array(task.actions) != task.actions[-1]).max(initial=-1) + 1


@pytest.mark.parametrize("reward", [1.0, -1e-6])
@pytest.mark.parametrize(("explore_until_reward", "expected"), [(True, 30), (False, 0)])
def test_a_reward_in_one_environment_ends_it_in_all(explore_until_reward, expected, reward):
    tasks = [Late(None, reward), Late(30, reward)]
    env = make_vec_env(iter(tasks).__next__, 2)
    DoubleDQN("MlpPolicy", env, standardize=False, explore_until_reward=explore_until_reward, **GREEDY).learn(120)
    assert [*map(n_random_steps, tasks)] == [expected] * 2


@pytest.mark.parametrize("saved_at", [20, 40])
def test_a_file_knows_whether_the_reward_has_come(saved_at, tmp_path):
    task = Late(30, 1.0)
    model = DoubleDQN("MlpPolicy", task, standardize=False, explore_until_reward=True, **GREEDY)
    model.learn(saved_at).save(tmp_path / "model")
    DoubleDQN.load(tmp_path / "model", task).learn(40, reset_num_timesteps=False)
    assert n_random_steps(task) == 30


def test_a_reward_in_a_log_ends_it_at_the_first_update():
    task = Late(None, 1.0)
    model = DoubleDQN("MlpPolicy", task, standardize=False, explore_until_reward=True, **GREEDY)
    flags = {"terminations": [False] * 9 + [True], "truncations": [False] * 10}
    model.add_episodes([{"observations": [0] * 11, "actions": [0] * 10, "rewards": [1.0] * 10} | flags])
    model.learn(40)
    assert n_random_steps(task) == model.train_freq.frequency
