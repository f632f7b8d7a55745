import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text import CliffWalkingEnv
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers import TransformReward
from numpy.testing import assert_allclose

from sb3_double.envs import (
    FiniteMDP,
    FiniteMDPEnv,
    MaximizationBias,
    NoisyGrid,
    Outcome,
    Roulette,
    WengGrid,
    value_iteration,
)

IDS = ["MaximizationBias-v0", "NoisyGrid-v0", "Roulette-v0", "WengGrid-v0"]
UP, RIGHT, DOWN, LEFT = range(4)
STAY = [Outcome(1, 0, 1, False)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("env_id", IDS)
def test_passes_gymnasiums_checker(env_id):
    check_env(gym.make(env_id).unwrapped)


@pytest.mark.parametrize("env_id", IDS)
def test_playing_optimally_earns_the_optimal_value(env_id):
    env = gym.make(env_id)
    q, gamma = env.unwrapped.optimal_q(), env.unwrapped.gamma
    returns = []
    for episode in range(1500):
        env.reset(seed=episode)
        action, rewards, done = 0, [], False  # a poor first action in every task, so that Q* and not V* is checked
        while not done:
            state, reward, done, _, _ = env.step(action)
            rewards.append(reward)
            action = q[state].argmax()
        returns.append(sum(gamma**t * reward for t, reward in enumerate(rewards)))
    assert np.mean(returns) == pytest.approx(q[0, 0], abs=4 * np.std(returns) / np.sqrt(len(returns)))


def test_maximization_bias_values_masks_and_noise():
    env = MaximizationBias(n_actions=6)
    assert_allclose(env.optimal_q(), [[-0.1, 0] * 3, [-0.1] * 6])
    assert env.reset(seed=0)[0] == env.A
    assert env.action_masks().tolist() == [True, True, False, False, False, False]
    assert env.step(env.LEFT)[:3] == (env.B, 0, False)
    assert env.action_masks().all()
    _, rewards, terminated = env.mdp.sample(np.full(100_000, env.B), np.full(100_000, 5), env.np_random)
    assert terminated.all()
    assert_allclose([rewards.mean(), rewards.std()], [-0.1, 1], atol=0.015)


@pytest.mark.parametrize("size", [2, 3, 5])
def test_noisy_grid_values_follow_the_distance_to_the_goal(size):
    distances = [2 * (size - 1) - row - column for row, column in np.ndindex(size, size)]
    expected = [5 * 0.95**distance - sum(0.95**t for t in range(distance)) for distance in distances]
    assert_allclose(NoisyGrid(size).optimal_q().max(axis=1), expected)


def test_noisy_grid_has_the_papers_numbers():
    env = NoisyGrid()
    assert env.optimal_q()[0].max() == pytest.approx(0.363, abs=5e-4)
    assert env.optimal_q(gamma=1)[0].max() / 5 == pytest.approx(0.2)
    env.reset(seed=0)
    assert {env.step(UP)[:3] for _ in range(30)} == {(0, -12, False), (0, 10, False)}
    assert [env.step(action)[0] for action in (RIGHT, RIGHT, RIGHT, DOWN, DOWN)] == [1, 2, 2, 5, 8]
    assert env.step(LEFT)[1:3] == (5, True)


def test_every_roulette_bet_loses_the_house_edge():
    assert_allclose(Roulette().optimal_q(), [[0.947 - 1] * 170 + [0]], atol=5e-4)


def test_weng_grid_slips_three_moves_in_ten():
    mdp, centre, n = WengGrid().mdp, 4, 100_000
    cells, _, _ = mdp.sample(np.full(n, centre), np.full(n, RIGHT), np.random.default_rng(0))
    slip = 0.3 / 4
    assert_allclose(np.bincount(cells) / n, [0, slip, 0, slip, 0, 0.7 + slip, 0, slip], atol=0.005)
    assert_allclose(WengGrid().optimal_q()[-1], 1)


def test_value_iteration_equals_the_best_of_all_legal_policies():
    rng = np.random.default_rng(0)
    moves, rewards = rng.dirichlet(np.ones(4), (4, 3)), rng.normal(size=(4, 3))
    legal = rewards < rewards.max(axis=1, keepdims=True)
    outcomes = [
        [[Outcome(p, to, rewards[s, a], False) for to, p in enumerate(moves[s, a])] for a in range(3)] for s in range(4)
    ]
    states = np.arange(4)
    values = [
        np.linalg.solve(np.eye(4) - 0.9 * moves[states, policy], rewards[states, policy])
        for policy in itertools.product(*map(np.flatnonzero, legal))
    ]
    assert_allclose(value_iteration(FiniteMDP(outcomes, legal=legal), 0.9), rewards + 0.9 * moves @ np.max(values, 0))


def test_value_iteration_reads_toy_text_tasks():
    start, shortest_path = 36, 13
    assert value_iteration(CliffWalkingEnv(), gamma=1)[start].max() == -shortest_path


def test_start_distribution_is_sampled():
    mdp = FiniteMDP([[STAY]] * 3, start=[0.25, 0, 0.75])
    assert_allclose(np.bincount(mdp.sample_start(40_000, np.random.default_rng(0))) / 40_000, mdp.start, atol=0.01)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: FiniteMDP([[[Outcome(0.5, 0, 0, False)]]]), "sum to 1"),
        (lambda: FiniteMDP([[[Outcome(1, 1, 0, False)]]]), "next_state"),
        (lambda: FiniteMDP([[STAY], [STAY, STAY]]), "same number of actions"),
        (lambda: FiniteMDP([[STAY]], start=3), "start"),
        (lambda: FiniteMDP([[STAY]], legal=False), "legal"),
        (lambda: FiniteMDPEnv(FiniteMDP([[STAY]]), 0.9).step(-1), "action -1"),
        (lambda: value_iteration(FiniteMDP([[STAY]]), gamma=1, max_sweeps=10), "did not converge"),
        (lambda: value_iteration(NoisyGrid(), gamma=float("nan")), "gamma"),
        (lambda: value_iteration(gym.make("CartPole-v1"), 0.9), "no transition table"),
        (lambda: value_iteration(TransformReward(gym.make("FrozenLake-v1"), np.negative), 0.9), "TransformReward"),
        (lambda: NoisyGrid(size=1), "size"),
        (lambda: MaximizationBias(n_actions=1), "n_actions"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()
