"""Huge rewards do not drown the ordinary ones, and values stay true means."""

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import TransformReward
from sign import Sign
from tasks import QUICK, TEXTBOOK, Noise, assert_same_weights

from sb3_double import C51, DNDDQL, DoubleDQN, Objective
from sb3_double.learning.returns import Categorical, Quantile, Scalar
from sb3_double.learning.standardization import RewardUnit
from sb3_double.parts.reward_sizes import RewardSizes

KINDS = {"scalar": {}, "quantiles": {"n_quantiles": 5}, "atoms": {"n_atoms": 51}}


class Gamble(Sign):
    """A third action pays 5, but every `period`-th time it costs a million and ends the episode."""

    action_space = spaces.Discrete(3)

    def __init__(self, period=1, gain=1):
        super().__init__(gain)
        self.period, self.n_gambles = period, 0
        self.mean = (5 * (period - 1) - 1e6) / period

    def step(self, action):
        obs, reward, terminated, truncated, info = super().step(action)
        if action == 2:
            self.n_gambles += 1
            terminated = self.n_gambles % self.period == 0
            reward = -1e6 if terminated else 5.0
        return obs, reward, terminated, truncated, info


class Plain(Objective):
    def next_value(self, step):
        return step.next_target_q_values.amax(-1)

    def row_loss(self, step, predicted, target):
        return (predicted - target).square()


def mean_values(model):
    values = model.q_values(Sign().shown(np.linspace(-1, 1, 50))).mean(0)
    return values[:, :2].max(1).mean(), values[:, 2].mean()


@pytest.mark.parametrize(
    "options",
    [
        *KINDS.values(),
        {"dueling": True, "prioritized": True, "loss": "huber"},
        {"objective": Plain, "conservative": 0.05},
    ],
    ids=str,
)
def test_an_avoidable_disaster_leaves_the_exact_values(options):
    model = DoubleDQN("MlpPolicy", task := Gamble(), gamma=0.5, seed=0, **options).learn(4_000)
    assert task.share_right(model) > 0.9
    assert mean_values(model) == pytest.approx((2, -1e6), rel=0.15)


@pytest.mark.parametrize("kind", KINDS)
def test_a_rare_disaster_counts_in_full(kind):
    """Through gradient clipping and Adam. The observation is constant, so there is nothing to overfit."""
    settings = {"gamma": 0, "exploration_final_eps": 1, "train_freq": 2, "seed": 0} | KINDS[kind]
    model = DoubleDQN("MlpPolicy", task := Gamble(period=100, gain=0), **settings).learn(6_000)
    assert mean_values(model) == pytest.approx((0.5, task.mean), rel=0.15)


@pytest.mark.parametrize(
    "returns", [Scalar(unit=RewardUnit(3)), Quantile(1, RewardUnit(3))], ids=["scalar", "quantile"]
)
def test_the_gradient_vanishes_at_the_mean(returns):
    returns.bend_around(1.0)
    targets = th.tensor([-1e5] + [2.0] * 99).view(-1, 1)

    def slope(value):
        raw = returns.compressed(value).requires_grad_()
        outputs = returns.expanded(raw).expand_as(targets)
        loss = returns.loss(returns.damped(outputs) if returns.is_scalar else outputs, targets).mean()
        return th.autograd.grad(loss, raw)[0].item()

    assert slope(targets.mean() * 1.001) < 0 < slope(targets.mean() * 0.999)


def test_bent_atoms_keep_the_mass_and_the_mean_of_a_target():
    returns, generator = Categorical(21, standardize=True), th.Generator().manual_seed(0)
    returns.bend_around(1.0)
    returns.set_range(-2e6, 200)
    values = th.tensor([-1e6, -37.5, 0.0, 0.3, 199.0, returns.atoms[7], returns.atoms[0]]).repeat(4, 3)
    mass = th.randn(values.shape, generator=generator).softmax(-1)
    projected = returns.project(values, mass)
    assert projected.min() >= 0
    th.testing.assert_close(projected.sum(-1), th.ones(4))
    th.testing.assert_close(returns.target_mean(projected), (values * mass).sum(-1), rtol=1e-5, atol=0)


def test_a_disaster_on_one_dial_leaves_the_other_its_values():
    class TwoDials(gym.ActionWrapper):
        def action(self, dials):
            return 2 if dials[1] else dials[0]

    env = TwoDials(task := Gamble())
    env.action_space = spaces.MultiDiscrete([2, 2])
    model = DoubleDQN("MlpPolicy", env, gamma=0, branching=True, seed=0).learn(4_000)
    x = np.linspace(-1, 1, 100)
    actions = model.predict(task.shown(x), deterministic=True)[0]
    assert (actions == np.stack([x > 0, 0 * x], 1)).all(1).mean() > 0.9
    assert model.action_value(task.shown(x), actions | [0, 1]).mean() == pytest.approx(-1e6, rel=0.15)


def test_unavoidable_disasters_are_learned_on_a_linear_scale():
    task = Sign()
    env = TransformReward(task, lambda reward: reward if task.total % 10 else -1e6)
    model = DoubleDQN("MlpPolicy", env, gamma=0.5, seed=0).learn(4_000)
    assert model.q_net.returns.bend is None
    assert model.q_values(task.shown(np.linspace(-1, 1, 50))).mean() == pytest.approx(-2e5, rel=0.15)


@pytest.mark.parametrize("agent", [C51, DoubleDQN])
def test_one_old_jackpot_fixes_no_scale(agent):
    task = Sign()
    env = TransformReward(task, lambda reward: 1e6 if task.total == 10 else reward)
    model = agent("MlpPolicy", env, gamma=0.5, buffer_size=300, seed=0).learn(4_000)
    values = model.q_values(task.shown(np.linspace(-1, 1, 50)))
    assert np.median(values.max(-1)) == pytest.approx(2, rel=0.15)
    if agent is C51:
        assert model.return_range[1] < 20


@pytest.mark.parametrize(
    ("shares", "ordinary"),
    [
        ({1: 0.5, -1e6: 0.2}, 1),
        ({1: 0.01, -1e6: 0.05}, 1),  # more disasters than ordinary rewards
        ({1: 0.1, 1e-16: 0.8}, 1),  # rounding errors
        ({-100: 0.9, 0.01: 0.1}, 100),  # too common for a disaster
    ],
)
def test_the_ordinary_reward(shares, ordinary):
    counts, sizes = [round(4_000 * share) for share in shares.values()], RewardSizes()
    sizes.observe(np.repeat([*shares, 0], [*counts, 4_000 - sum(counts)]), 10_000)
    assert sizes.ordinary == ordinary


def with_disasters():
    return TransformReward(Noise(), lambda reward: -1e6 if reward < -0.9 else reward)


@pytest.mark.parametrize("kind", KINDS)
def test_a_bent_scale_is_the_same_on_the_fast_path_after_a_resume_and_in_a_graph(kind, tmp_path):
    settings = QUICK | KINDS[kind] | {"batch_size": 32, "dueling": True, "exploration_final_eps": 1}
    model, plain = (DNDDQL("MlpPolicy", with_disasters(), eager=eager, **settings).learn(80) for eager in (False, True))
    obs = np.float32([[0.5, -0.2, 0.1], [-1, 0, 1]])
    assert model.q_net.returns.bend is not None
    assert model.learner.shortcuts.recorded_gradients.recordings
    np.testing.assert_allclose(model.q_values(obs), plain.q_values(obs), rtol=0.02, atol=0.02)

    model.save_checkpoint(tmp_path / "run")
    loaded = DNDDQL.load_checkpoint(tmp_path / "run", with_disasters())
    for each in (model, loaded):
        each.train(30, 32)
    assert_same_weights(loaded, model)

    model.export(tmp_path / "model.onnx")
    (values,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["q_values"], {"observation": obs})
    np.testing.assert_allclose(values, model.q_values(obs).mean(0), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("options", [TEXTBOOK, TEXTBOOK | {"n_atoms": 5}, {"n_atoms": 5, "v_min": -2e6, "v_max": 2e6}])
def test_the_textbook_agent_and_a_chosen_range_never_bend(options):
    model = DoubleDQN("MlpPolicy", with_disasters(), **QUICK | {"batch_size": 32}, **options).learn(80)
    assert model.q_net.returns.bend is None
