"""`greedy_returns` ends a window before each exploring action, so that the values are those of the greedy policy."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env

from sb3_double import AutoDQN, DoubleDQN, Rainbow


class Ladder(gym.Env):
    """Pays the step's number. It has so many actions that a random one is never the greedy one."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(50_000)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        return 0, float(self.t), False, self.t == 13, {}


@pytest.mark.parametrize("longest_hold", [1, 5])
def test_windows_equal_a_slow_loops_also_in_a_wrapped_and_reloaded_buffer(longest_hold, tmp_path):
    options = {"exploration_initial_eps": 0.2, "exploration_final_eps": 0.2, "longest_hold": longest_hold}
    options |= {"n_steps": 4, "gamma": 0.5, "greedy_returns": True, "policy_kwargs": {"net_arch": []}}
    model = DoubleDQN("MlpPolicy", make_vec_env(Ladder, 2), 0, 100, 0, gradient_steps=0, seed=0, **options).learn(160)
    model.save_checkpoint(tmp_path / "run")
    model = DoubleDQN.load_checkpoint(tmp_path / "run", make_vec_env(Ladder, 2))
    buffer, greedy = model.replay_buffer, model.predict(0, deterministic=True)[0]
    batch, slots = next(model.parts.replay.batches(1, 400))
    for slot, reward, discount in zip(slots[0], batch.rewards[0], batch.discounts[0], strict=True):
        (row, env), paid = divmod(slot, 2), []
        while True:
            paid.append(buffer.rewards[row, env])
            row = (row + 1) % 50
            if len(paid) == 4 or paid[-1] == 13 or row == buffer.pos or buffer.actions[row, env] != greedy:
                break
        assert (reward, discount) == (sum(r * 0.5**i for i, r in enumerate(paid)), 0.5 ** len(paid))
    assert set(batch.discounts[0].tolist()) == {0.5, 0.25, 0.125, 0.0625}


class Bridge(gym.Env):
    """Action 0 takes 1 at the start, and falls off later. Three times action 1 earn 5."""

    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return 0, {}

    def step(self, action):
        if action == 0:
            return self.place, -100.0 if self.place else 1.0, True, False, {}
        self.place += 1
        return min(self.place, 2), 5.0 * (self.place == 3), self.place == 3, False, {}


def test_auto_dqn_takes_the_sure_five_and_no_shorter_horizon_seems_better():
    model = AutoDQN("MlpPolicy", Bridge(), width=32, updates_per_step=0.25, seed=0).learn(6_000)
    assert model.gamma == 0.99
    np.testing.assert_allclose(model.q_values(np.int64(0)).ravel(), [1, 5 * 0.99**2], atol=0.3)


def test_a_papers_agent_keeps_its_papers_returns():
    model = Rainbow("MlpPolicy", Ladder(), n_atoms=None, noisy=False, gamma=0.5, gradient_steps=0, width=4).learn(8)
    assert next(model.parts.replay.batches(1, 50))[0].discounts.min() == 0.125
