"""Each figure's own script, at a smaller size, against the known result."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sb3_double.envs import NoisyGrid, Roulette, WengGrid


def script(name):
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"figure_{name}.py")))


def drawn(figure, panel, label):
    """The heights of one labelled line."""
    plt.close(figure)
    return next(np.asarray(line.get_ydata()) for line in figure.axes[panel].lines if line.get_label() == label)


def test_estimators_follow_thrun_and_schwartz():
    example = script("estimators")
    equal, unequal = example.simulate(lead=0, n_runs=10_000), example.simulate(lead=0.5, n_runs=10_000)
    figure, n = example.draw(equal, unequal), example.N_ACTIONS
    formula = example.GAMMA * example.NOISE * (n - 1) / (n + 1)
    assert_allclose(drawn(figure, 0, "single, 1 sample per action"), formula, atol=0.02)
    assert_allclose(drawn(figure, 0, "γ ε (n−1)/(n+1)")[[0, -1]], formula[[0, -1]])
    assert_allclose(drawn(figure, 0, "double, 2 samples"), 0, atol=0.02)
    assert_allclose(drawn(figure, 0, "EBQL, 4 samples"), 0, atol=0.02)
    assert drawn(figure, 0, "Maxmin, 4 samples")[0] == pytest.approx(-0.6 * example.GAMMA, abs=0.02)  # the least of 4
    assert (drawn(figure, 1, "single, 2 samples")[1:] > 0).all()
    assert (drawn(figure, 1, "double, 2 samples")[1:] < 0).all()


def test_the_cures_figure_shows_each_methods_means_and_time():
    runs = pd.DataFrame(
        {"agent": ["DQN", "DQN", "EBQL", "EBQL"], "overestimation": [4, 6, 0, 2], "score": [1, 3, 5, 7]}
        | {"task": "Roulette", "seconds": [1, 1, 2, 4]}
    )
    plt.close(figure := script("cures").draw(runs))
    points = {bars.get_label(): bars[0].get_xydata().tolist() for bars in figure.axes[0].containers}
    assert points == {"DQN, 1.0×": [[5, 2]], "EBQL, 3.0×": [[1, 6]]}


def test_the_time_figure_shows_the_median_seed_beside_the_soonest_of_sb3():
    runs = {
        ("auto_dqn", 0): [(1, 2), (2, 10)],
        ("auto_dqn", 1): [(1, 4), (3, 1), (5, 12)],
        ("auto_dqn", 2): [(1, 0), (4, 11)],
        ("ppo", 0): [(1, 0), (9, 10)],
        ("dqn", 0): [(1, 9), (20, 30)],
        ("sbx.ppo", 0): [(1, 10)],
    }
    rows = pd.DataFrame([(*run, *point) for run, points in runs.items() for point in points])
    rows = rows.set_axis(["agent", "seed", "seconds", "score"], axis=1).assign(kind="vector", task="Task", goal=10)
    plt.close(figure := script("time_to_score").draw(rows))
    lines = {line.get_label(): line.get_xydata().tolist() for line in figure.axes[0].lines[:-1]}
    assert lines == {"AutoDQN": [[1, 2], [2, 4], [3, 4], [4, 10]], "PPO": [[1, 0], [9, 10]]}


def test_sutton_and_bartos_example():
    example = script("maximization_bias")
    figure = example.draw({name: example.simulate(cls, n_runs=1000) for name, cls in example.LEARNERS.items()})
    single, double = drawn(figure, 0, "Q-learning"), drawn(figure, 0, "Double Q-learning")
    optimal = 5
    assert [single[0], double[0]] == pytest.approx([50, 50], abs=5)
    assert single.max() > 90
    assert double.max() < 55
    assert 4 < single[-30:].mean() - optimal < 9
    assert 0 < double[-30:].mean() - optimal < 3


def test_q_learning_overestimates_the_grid_and_roulette():
    example = script("grid_and_roulette")
    grid, roulette = example.simulate(NoisyGrid(), 100, 2000), example.simulate(Roulette(), 10, 2000)
    figure = example.draw(grid, roulette)
    assert_allclose([drawn(figure, panel, "Optimal")[0] for panel in range(3)], [0.2, 0.363, 0], atol=5e-4)
    for power in (1.0, 0.8):
        single, double = grid["Q-learning", power], grid["Double Q-learning", power]
        assert double["value"][-1] < 0.363 < single["value"][-1] - 5
        assert single["reward"][50:].mean() + 0.3 < double["reward"][50:].mean() < 0.2
        assert roulette["Q-learning", power]["value"][-1] > 10
        assert abs(roulette["Double Q-learning", power]["value"][-1]) < 3


def test_averaged_double_q_learning_has_q_learnings_error():
    example = script("step_size")
    # Starting at Q* skips the transient, of which the theorem says nothing.
    figure = example.draw(example.simulate(n_runs=100, n_steps=8000, initial_q=WengGrid().optimal_q()))
    single, one, average = (
        drawn(figure, 0, label)[8:].mean()
        for label in (
            "Q-learning",
            "Double, twice the step size: one estimator",
            "Double, twice the step size: average of both",
        )
    )
    assert average == pytest.approx(single, rel=0.2)
    assert one > 1.3 * single


def test_deep_agents_reach_the_exact_values_where_rewards_are_not_noisy():
    # On the noisy grid the error of a short run is mostly luck, which would hide a wrong Q*.
    example = script("deep")
    figure = example.draw(
        {name: example.simulate(agent, 0, "WengGrid-v0", n_steps=3000)[None] for name, agent in example.AGENTS.items()}
    )
    for panel in range(4):
        error = drawn(figure, panel, "Median of seeds")
        assert error[0] < -0.5
        assert abs(error[-1]) < 0.05
