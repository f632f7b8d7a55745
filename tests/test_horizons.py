"""`gamma_candidates`: the agent keeps the horizon that earns the most."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from tasks import Chain, Noise, StopAt, Watch, assert_same_weights

from sb3_double import DNDDQL, AutoDQN, DoubleDQN, Objective, Rainbow

SMALL = {"width": 16, "batch_size": 16, "seed": 0}


class Patience(gym.Env):
    """Take 1 now, or 3 after one more step. An episode has a time limit of 20 steps."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.t, self.is_waiting = 0, 0
        return 0, {}

    def step(self, action):
        reward = 3.0 if self.is_waiting else float(action == 0)
        self.t, self.is_waiting = self.t + 1, int(action == 1 and not self.is_waiting)
        return self.is_waiting, reward, False, self.t == 20, {}


class Loan(Patience):
    """Saving pays only after every episode's time limit, so the long horizon earns less than the short one."""

    observation_space = spaces.Discrete(2)

    def step(self, action):
        reward = 3.0 if self.is_waiting else float(action == 0)
        self.is_waiting = int(action == 1)
        return self.is_waiting, reward, False, True, {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = getattr(self, "n_resets", 0)
        self.n_resets = self.t + 1
        self.is_waiting = int(self.t % 4 == 0)
        return self.is_waiting, {}


def test_it_keeps_the_long_horizon_where_waiting_pays_and_drops_the_rival(monkeypatch):
    monkeypatch.setattr("sb3_double.parts.horizons._UPDATES_TO_CATCH_UP", 100)
    model = DoubleDQN("MlpPolicy", Patience(), gamma_candidates=[0.1, 0.9], **SMALL)
    model.learn(5_000, watch := Watch(lambda model: len(model.parts.horizons.rivals)))
    assert (model.gamma, model.predict(0, deterministic=True)[0]) == (0.9, 1)
    assert not any(watch.seen[:2_499]) and 0 < sum(watch.seen) < 1_000


@pytest.mark.parametrize("options", [{}, {"replay_buffer_class": NStepReplayBuffer}])
def test_a_shorter_horizon_that_earns_more_takes_over_with_its_exact_values(options):
    model = DoubleDQN("MlpPolicy", Loan(), gamma_candidates=[0.1, 0.7], learning_rate=0.01, **SMALL, **options)
    policy = model.policy
    model.learn(5_000)
    assert model.gamma == model.replay_buffer.gamma == 0.1 and model.policy is policy
    idle, waiting = 1 / 0.9, 3 / 0.9
    exact = [[idle, 0.1 * waiting], [3 + 0.1 * idle, waiting]]
    np.testing.assert_allclose(model.q_values(np.arange(2))[0], exact, atol=0.15)


def test_a_trial_is_greedy_and_the_others_still_explore():
    model = DoubleDQN(
        "MlpPolicy", Patience(), gamma_candidates=[0.1, 0.9], exploration_final_eps=1, greedy_returns=True, **SMALL
    )
    model.learn(4_000, StopAt(3_000))
    returns = {gamma: score for gamma, _, score in model.parts.horizons.contest.trials}
    assert returns == {0.1: 20, 0.9: 30}
    assert 0.3 < model.replay_buffer.timeline.explored[2_400:3_000].mean() < 0.8


@pytest.mark.parametrize(
    ("agent", "options"),
    [(AutoDQN, {"updates_per_step": 0.05}), (Rainbow, {"train_freq": 8}), (DNDDQL, {"train_freq": 8})],
)
def test_a_run_resumes_exactly_in_the_middle_of_a_contest(agent, options, tmp_path):
    def make_env():
        return make_vec_env(lambda: Noise(masked=True), 2, seed=5)

    model = agent("MlpPolicy", make_env(), gamma_candidates=(0.3, 0.99), action_masking=True, **SMALL, **options)
    model.learn(4_000, StopAt(2_600)).save_checkpoint(tmp_path / "run")
    assert model.parts.horizons.contest.trials
    loaded = agent.load_checkpoint(tmp_path / "run", make_env())
    for each in (model, loaded):
        each.set_env(make_env())
        each.learn(each.remaining_timesteps, StopAt(3_100), reset_num_timesteps=False)
    assert_same_weights(model, loaded)
    assert loaded.parts.horizons.contest == model.parts.horizons.contest


def test_a_gamma_that_the_user_gives_is_fixed():
    assert AutoDQN("MlpPolicy", Chain(), gamma=0.8).gamma_candidates is None
    assert AutoDQN("MlpPolicy", Chain(), objective=Objective).gamma_candidates is None
    model = AutoDQN("MlpPolicy", Loan(), updates_per_step=0.05, **SMALL).learn(4_000, StopAt(2_300))
    assert model.parts.horizons.rivals
    model.gamma = 0.7
    model.learn(model.remaining_timesteps, reset_num_timesteps=False)
    assert (model.gamma, model.parts.horizons.rivals) == (0.7, {})
    with pytest.raises(ValueError, match="not both"):
        AutoDQN("MlpPolicy", Chain(), gamma=0.8, gamma_candidates=[0.5, 0.9])


def test_the_choice_outlasts_the_same_candidates_and_rivals_follow_the_user(tmp_path):
    model = DoubleDQN("MlpPolicy", Loan(), gamma_candidates=[0.1, 0.7], learning_rate=0.01, **SMALL).learn(4_000)
    model.save(tmp_path / "model")
    assert DoubleDQN.load(tmp_path / "model", gamma_candidates=[0.1, 0.7]).gamma == 0.1
    model.loss = "huber"
    assert model.parts.horizons.rivals[0.7].policy.q_net.loss == "huber"
    model.policy.optimizer = th.optim.SGD(model.q_net.head.output.parameters())
    model.save(tmp_path / "model")
    assert DoubleDQN.load(tmp_path / "model").parts.horizons.rivals == {}


def test_a_value_that_gives_way_is_chosen_anew():
    model = DoubleDQN("MlpPolicy", Chain(), gamma=0.9, train_freq=256, gradient_steps=128)
    model.gamma_candidates, model.updates_per_step = [0.5, 0.8], 2
    assert (model.gamma, model.train_freq.frequency, model.gradient_steps) == (0.8, 1, 2)
