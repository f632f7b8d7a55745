"""MultiDiscrete and MultiBinary actions, with an output for each joint action or independent branches."""

import itertools
import math

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from tasks import DIALS, QUICK, SMALL_NETWORK, Noise, scramble
from test_targets import slow_choice

from sb3_double import DNDDQL, ClippedDoubleDQN, DoubleDQN, Objective, measure_overestimation

JOINT = list(itertools.product(range(2), range(4), range(3)))
OFFSETS, STARTS = np.array([0, 2, 6]), DIALS.start


def joint_values(network, obs):
    """`[estimators, joint actions]` of one observation."""
    values = network.values(obs[None])[:, 0]
    if network.layout.n_branches == 1:
        return values
    return th.stack([values[:, OFFSETS + action].mean(1) for action in JOINT], 1)


def legal(mask):
    return [index for index, action in enumerate(JOINT) if mask[OFFSETS + action].all()]


def masked_model(agent, **options):
    settings = QUICK | {"action_masking": True, "policy_kwargs": SMALL_NETWORK, "coupled": False} | options
    model = agent("MlpPolicy", Noise(actions=DIALS, masked=True), **settings).learn(60)
    scramble(model)
    return model


@pytest.mark.parametrize("branching", [False, True])
@pytest.mark.parametrize(
    ("agent", "options"),
    [(DoubleDQN, {}), (DNDDQL, {"dueling": True}), (ClippedDoubleDQN, {}), (DNDDQL, {"target_rule": "td3"})],
)
def test_the_update_is_that_of_q_learning_over_all_joint_actions(agent, options, branching):
    model = masked_model(agent, branching=branching, conservative=0.3, n_steps=2, max_grad_norm=1e9, **options)
    batch, _ = next(model.parts.replay.batches(1, 12))
    networks, unit, loss = {"online": model.q_net, "target": model.q_net_target}, model.q_net.returns.unit_size, 0
    n_rewards = 10 if model.layer_norm == "inner" else 3
    for k, b in itertools.product(range(model.n_estimators), range(12)):
        row = (m := k % len(batch.rewards)) * 12 + b
        selector, evaluator = (
            joint_values(networks[name], batch.next_observations[row]).tolist()
            for name in (model.selector, model.evaluator)
        )
        estimator, action = slow_choice(model.target_rule, selector, evaluator, k, legal(batch.next_masks[row]))
        target = batch.rewards[m, b] + batch.discounts[m, b] * evaluator[estimator][action]
        q = joint_values(model.q_net, batch.observations[row])[k] / unit
        taken = q[JOINT.index(tuple(batch.actions[m, b].tolist()))]
        soft_maximum = (q[legal(batch.masks[row])] * n_rewards).logsumexp(0) / n_rewards
        loss += ((taken - target / unit) ** 2 + 0.3 * (soft_maximum - taken)) / 12
    expected = th.autograd.grad(loss, weights := list(model.q_net.parameters()))
    model.learner.update(batch)
    th.testing.assert_close([weight.grad for weight in weights], list(expected), rtol=2e-3, atol=2e-5)


@pytest.mark.parametrize("branching", [False, True])
@pytest.mark.parametrize("returns", [{}, {"n_quantiles": 3}, {"n_atoms": 7}])
def test_predict_takes_the_best_legal_action_and_values_are_those_of_actions(returns, branching):
    model = masked_model(DNDDQL, branching=branching, **returns)
    batch, _ = next(model.parts.replay.batches(1, 10))
    actions = model.predict(
        batch.observations.cpu().numpy(), deterministic=True, action_masks=batch.masks.cpu().numpy()
    )[0]
    taken = model.learner.step_for(batch).q_taken.detach() * model.q_net.returns.unit_size
    for row, (obs, mask, action) in enumerate(zip(batch.observations, batch.masks, actions, strict=True)):
        q = joint_values(model.q_net, obs).detach().cpu().numpy()
        best = max(legal(mask), key=q.mean(0).__getitem__)
        assert DIALS.contains(action) and tuple(action - STARTS) == JOINT[best]
        np.testing.assert_allclose(model.action_value(obs.cpu().numpy(), action)[:, 0], q[:, best], atol=1e-4)
        own = JOINT.index(tuple(batch.actions.flatten(0, 1)[row].tolist()))
        assert taken.flatten()[row].item() == pytest.approx(q[row // 10, own], abs=1e-4)
        by_dial = q.reshape(2, 2, 4, 3)
        by_position = np.hstack([by_dial.max((2, 3)), by_dial.max((1, 3)), by_dial.max((1, 2))])
        np.testing.assert_allclose(model.q_values(obs.cpu().numpy())[:, 0], by_position if branching else q, atol=1e-4)


@pytest.mark.parametrize("branching", [False, True])
def test_exploration_is_uniform_over_the_legal_joint_actions(branching):
    model = DoubleDQN("MlpPolicy", Noise(actions=DIALS), evaluation_eps=1.0, branching=branching, seed=0)
    mask = np.array([1, 1, 1, 0, 1, 0, 0, 1, 1], bool)
    actions = model.predict(np.zeros((8_000, 3)), action_masks=np.tile(mask, (8_000, 1)))[0] - STARTS
    counts = np.bincount(np.ravel_multi_index(actions.T, DIALS.nvec), minlength=24)
    np.testing.assert_allclose(counts, 1_000 * np.isin(range(24), legal(mask)), rtol=0.12)


@pytest.mark.parametrize("buffer", [None, ReplayBuffer])
@pytest.mark.parametrize(
    ("space", "branching"),
    [
        (spaces.MultiBinary(3), False),
        (spaces.MultiBinary(70), True),
        (spaces.MultiDiscrete([5], start=[-2]), None),
        (spaces.MultiDiscrete([1, 200, 3], start=[7, 100, -1], dtype=np.int32), True),
    ],
)
def test_the_task_the_buffer_and_files_see_the_users_own_actions(space, branching, buffer, tmp_path):
    env = make_vec_env(lambda: Noise(actions=space), 2)  # which fails on any other action
    model = DoubleDQN("MlpPolicy", env, replay_buffer_class=buffer, **QUICK).learn(60)
    assert model.branching is branching
    model.save_checkpoint(tmp_path / "run")
    loaded = DoubleDQN.load_checkpoint(tmp_path / "run", env).learn(20, reset_num_timesteps=False)
    assert all(space.contains(row.cpu().numpy().astype(space.dtype)) for row in loaded.replay_buffer.sample(20).actions)
    for each in (loaded, loaded.policy):
        assert space.contains(each.predict(np.zeros(3), deterministic=True)[0].astype(space.dtype))
    assert math.isfinite(measure_overestimation(loaded, n_episodes=2).bias)


@pytest.mark.parametrize("space", [spaces.MultiBinary([2, 2]), spaces.MultiDiscrete([[2, 3], [4, 5]])])
def test_actions_with_several_axes(space):
    model = DoubleDQN("MlpPolicy", Noise(actions=space), **QUICK).learn(40)
    assert space.contains(model.predict(np.zeros(3))[0])


class TenDials(gym.Env):
    """Each dial should show its digit of the observation. Only the sum of the misses is told."""

    observation_space, action_space = spaces.Discrete(3), spaces.MultiDiscrete([5] * 10)
    wanted = np.random.default_rng(0).integers(5, size=(3, 10))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(3))
        return self.state, {}

    def step(self, action):
        return 0, -float(np.abs(action - self.wanted[self.state]).sum()), True, False, {}


@pytest.mark.slow
def test_ten_dials_learn():
    model = DNDDQL("MlpPolicy", make_vec_env(TenDials, 8), seed=0).learn(8_000)
    assert (model.predict(np.arange(3), deterministic=True)[0] == TenDials.wanted).mean() > 0.9


class Unaware(Objective):
    pass


@pytest.mark.parametrize(
    ("space", "options", "reason"),
    [
        (spaces.Discrete(3), {"branching": True}, "several dimensions"),
        (spaces.MultiBinary(70), {"branching": False}, "over 100,000 joint actions"),
        (spaces.MultiBinary(70), {"objective": Unaware}, "supports_branches"),
    ],
)
def test_what_cannot_work_is_refused(space, options, reason):
    env = Noise()
    env.action_space = space
    with pytest.raises(ValueError, match=reason):
        DoubleDQN("MlpPolicy", env, **options)
