import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit, TransformAction, TransformObservation, TransformReward
from numpy.testing import assert_allclose, assert_array_equal

from sb3_double.envs import FiniteMDP, FiniteMDPEnv, MaximizationBias, NoisyGrid, Outcome, WengGrid
from sb3_double.tabular import (
    ClippedDoubleQLearning,
    DoubleQLearning,
    EnsembleBootstrappedQLearning,
    MaxminQLearning,
    QLearning,
    Transition,
    double_estimator,
    ensemble_estimator,
    maxmin_estimator,
    single_estimator,
    value_iteration,
    visit_decay,
)

LEARNERS = [QLearning, DoubleQLearning, ClippedDoubleQLearning, MaxminQLearning, EnsembleBootstrappedQLearning]
# Any unknown wrapper moves a task from its transition table to stepped copies.
both_simulators = pytest.mark.parametrize("wrap", [lambda env: env, gym.Wrapper], ids=["table", "copies"])


def test_estimators_on_a_worked_example():
    samples = [[4, 2, 0, 0], [1, 1, 5, 7]]  # the halves' means are [3, 1] and [0, 6]
    assert single_estimator(samples) == (1 + 1 + 5 + 7) / 4
    assert double_estimator(samples) == (0 + 1) / 2
    assert maxmin_estimator(samples, 2) == 1
    assert ensemble_estimator(samples, 4) == pytest.approx((2 / 3 + 4 / 3 + 3 + 7 / 3) / 4)


def test_an_ensemble_has_the_size_that_it_is_given_and_maxmin_acts_on_its_minimum():
    weights = np.zeros((1, 3, 4, 4))
    weights[0, :, :, 1], weights[0, :, :, 2] = [[9], [9], [-1]], 0.5
    learner = MaxminQLearning(NoisyGrid(size=2), gamma=0.9, epsilon=0, n_estimators=3, initial_weights=weights)
    assert learner.step().actions == 2
    with pytest.raises(ValueError, match="n_estimators must be 2"):
        DoubleQLearning(NoisyGrid(size=2), gamma=0.9, n_estimators=3)


def test_double_estimator_averages_over_ties():
    assert double_estimator([[1, 0], [1, 4]]) == ((0 + 4) / 2 + 1) / 2


@pytest.mark.parametrize("linear", [False, True], ids=["table", "linear"])
@pytest.mark.parametrize("learner_class", LEARNERS)
def test_updates_equal_a_plain_loop(learner_class, linear):
    rng = np.random.default_rng(0)
    n_runs, n_estimators, gamma = 3, learner_class.n_estimators, 0.9
    features = rng.normal(size=(4, 4, 5)) / 3 if linear else np.eye(16).reshape(4, 4, 16)
    weights = rng.normal(size=(n_runs, n_estimators, features.shape[-1]))
    learner = learner_class(
        NoisyGrid(size=2),
        gamma=gamma,
        n_runs=n_runs,
        step_size=visit_decay(0.8),
        features=features if linear else None,
        initial_weights=weights if linear else weights.reshape(n_runs, n_estimators, 4, 4),
    )
    counts = np.zeros((n_runs, n_estimators, 4, 4))
    for _ in range(100):
        states, actions, next_states = rng.integers(4, size=(3, n_runs))
        legal = rng.permuted(np.tile([True, True, True, False], (n_runs, 1)), axis=1)
        step = Transition(states, actions, rng.normal(size=n_runs), next_states, legal, *rng.random((2, n_runs)) < 0.3)
        estimators = rng.integers(n_estimators, size=n_runs)
        learner.update(step, estimators)

        for run, (k, s, a, reward, next_s, allowed, terminated, _) in enumerate(zip(estimators, *step, strict=True)):
            own, other = (features[next_s, allowed] @ weights[run, i % n_estimators] for i in (k, k + 1))
            members = weights[run] @ features[next_s, allowed].T
            bootstrap = {
                MaxminQLearning: members.min(0).max(),
                EnsembleBootstrappedQLearning: np.delete(members, k, 0)[:, own.argmax()].sum() / 4,
                QLearning: max(own),
                DoubleQLearning: other[own.argmax()],
                ClippedDoubleQLearning: min(max(own), max(other)),
            }[learner_class]
            target = reward if terminated else reward + gamma * bootstrap
            counts[run, k, s, a] += 1
            weights[run, k] += (
                (target - features[s, a] @ weights[run, k]) * features[s, a] / counts[run, k, s, a] ** 0.8
            )
    assert_allclose(learner.q, (weights[:, :, None, None] * features).sum(axis=-1))


@pytest.mark.parametrize("learner_class", LEARNERS)
def test_converges_to_value_iteration_on_frozen_lake(learner_class):
    env = gym.make("FrozenLake-v1", desc=["SFF", "FHG"], is_slippery=False)
    learner = learner_class(env, gamma=0.9, epsilon=1, step_size=1, n_runs=3, seed=0).learn(3000)
    assert_allclose(learner.q, np.broadcast_to(value_iteration(env, 0.9), learner.q.shape), atol=1e-9)


@both_simulators
def test_a_time_limit_restarts_the_episode_but_still_bootstraps(wrap):
    chain = FiniteMDP([[[Outcome(1, 1, 1, False)]]] * 2)
    learner = QLearning(wrap(TimeLimit(FiniteMDPEnv(chain, 0.5), 3)), gamma=0.5, step_size=1, n_runs=2, seed=0)
    assert [learner.step().states[0] for _ in range(60)] == [0, 1, 1] * 20
    assert learner.episodes.tolist() == [20, 20]
    assert_allclose(learner.q, 1 / (1 - 0.5))


@both_simulators
def test_acts_epsilon_greedily_on_the_sum_among_legal_actions(wrap):
    tables = np.zeros((2, 2, 4))
    tables[:, 0] = [[1, 0, 9, 9], [0, 2, 9, 9]]
    learner = DoubleQLearning(
        wrap(MaximizationBias(4)), gamma=1, epsilon=0.4, initial_weights=tables, n_runs=1000, seed=0
    )
    assert_allclose(np.bincount(learner.step().actions) / 1000, [0.2, 0.8], atol=0.04)


def test_schedules_get_visit_counts_and_the_step():
    seen = []
    chain = FiniteMDP([[[Outcome(1, 1, 0, False)]]] * 2)
    QLearning(FiniteMDPEnv(chain, 1), gamma=1, epsilon=lambda n, step: seen.append((n.item(), step)) or 0).learn(3)
    assert seen == [(1, 1), (1, 2), (2, 3)]


def test_wrappers_and_offset_spaces_are_honoured():
    task = gym.make("FrozenLake-v1", desc=["SF", "FG"], is_slippery=False)
    env = TransformReward(task, lambda reward: 10 * reward)
    env = TransformAction(env, lambda action: action + 2, spaces.Discrete(4, start=-2))
    env = TransformObservation(env, lambda s: np.add(divmod(s, 2), 5), spaces.MultiDiscrete([2, 2], start=[5, 5]))
    learner = QLearning(env, gamma=0.9, epsilon=1, step_size=1, seed=0).learn(500)
    assert_allclose(learner.q[0, 0], 10 * value_iteration(task, 0.9))


def test_learns_blackjack_which_has_tuple_states_and_no_table():
    q = QLearning("Blackjack-v1", gamma=1, epsilon=1, step_size=visit_decay(1), seed=0).learn(3000).q
    stick, hit = np.moveaxis(q.reshape(32, 11, 2, 2)[20, 1:, 0], -1, 0)  # holding a hard 20
    assert stick.mean() > 0 > hit.mean()


@both_simulators
def test_a_seed_fixes_the_result_and_runs_differ(wrap):
    first, again, other = (QLearning(wrap(WengGrid()), gamma=0.9, n_runs=2, seed=s).learn(100).q for s in (1, 1, 2))
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)
    assert not np.array_equal(first[0], first[1])


def test_wengs_theorem_holds_with_linear_features():
    # Two features span this Q* = [4, 1] exactly, and the best action is unique, as the theorem asks.
    mdp = FiniteMDP([[[Outcome(1, 0, 2, False)], [Outcome(1, 0, -1, False)]]], reward_std=1)
    settings = {"gamma": 0.5, "epsilon": 1, "features": [[[1, 0.5], [0, 1]]], "n_runs": 4000, "seed": 0}
    exact = np.linalg.solve(settings["features"][0], value_iteration(mdp, 0.5)[0])

    def errors(learner_class, gain):
        env = FiniteMDPEnv(mdp, 0.5)
        learner = learner_class(env, step_size=lambda _, k: gain / (k + 200), initial_weights=exact, **settings)
        return learner.learn(500).weights - exact

    single, double = errors(QLearning, 8), errors(DoubleQLearning, 16)
    assert np.mean(double.mean(axis=1) ** 2) == pytest.approx(np.mean(single**2), rel=0.1)
    assert np.mean(double**2) > 1.2 * np.mean(single**2)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: QLearning("CartPole-v1", gamma=0.9), "Discrete, MultiDiscrete"),
        (lambda: QLearning("Pendulum-v1", gamma=0.9), "Discrete actions"),
        (lambda: QLearning(NoisyGrid(), gamma=1.5), "gamma"),
        (lambda: QLearning(NoisyGrid(), gamma=1, epsilon=5), "epsilon"),
        (lambda: QLearning(NoisyGrid(), gamma=1, step_size=-1), "step_size"),
        (lambda: QLearning(NoisyGrid(), gamma=1, n_runs=0), "n_runs"),
        (lambda: QLearning(NoisyGrid(), gamma=1, features=np.ones((9, 4))), "features"),
        (lambda: double_estimator([[1], [2]]), "2 or more"),
        (lambda: single_estimator([1, 2]), "actions, samples"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()
