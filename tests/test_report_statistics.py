import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from sb3_double import statistics


def test_aggregates_by_hand():
    strata = [np.array([0.0, 1, 2, 5]), np.array([3.0, 4, 6, 99]), np.array([-8.0, 7, 8, 9])]
    assert statistics.interquartile_mean(strata).value == pytest.approx((2 + 3 + 4 + 5 + 6 + 7) / 6)
    assert statistics.median(strata).value == 4  # of the tasks' means: 2, 28 and 4
    assert statistics.mean(strata).value == pytest.approx(34 / 3)
    assert statistics.performance_profile(strata, np.array([-9, 5, 99])).value == pytest.approx([1, 5 / 12, 0])


@pytest.mark.parametrize("n_tasks", [1, 5])
def test_with_three_seeds_each_default_interval_covers_as_often_as_it_says(n_tasks):
    coverage = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/interval_coverage.py"))["coverage"]
    found = coverage("normal", n_tasks, n_seeds=3, n_studies=300, seed=0)
    assert found.pop("`--band bootstrap`") < 85  # so the simulation can tell
    assert all(91 <= percent < 100 for percent in found.values()), found


def test_a_curve_has_the_interval_of_each_of_its_points():
    strata = list(np.random.default_rng(0).normal(size=(3, 4, 5)))
    point = statistics.mean([scores[2] for scores in strata])
    assert [values[2] for values in statistics.mean(strata)] == pytest.approx(point)


def test_runs_that_all_agree_still_leave_doubt_about_a_share():
    wilson = stats.binomtest(4, 4).proportion_ci(method="wilson")
    assert statistics.probability_of_improvement([np.arange(4.0) + 9], [np.arange(4.0)]) == pytest.approx((1, *wilson))


def test_probability_of_improvement_is_mann_and_whitneys():
    rng = np.random.default_rng(0)
    first, second = rng.integers(5, size=(3, 6)).astype(float), rng.integers(4, size=(3, 4)).astype(float)
    expected = stats.mannwhitneyu(first, second, axis=1).statistic.mean() / 24
    value, low, high = statistics.probability_of_improvement(list(first), list(second))
    assert value == pytest.approx(expected)
    assert low < expected < high


def test_the_intervals_of_one_task_are_students_and_welchs():
    first, second = np.array([1.0, 2, 4, 9]), np.array([0.0, 1, 1.5])
    assert statistics.mean_interval(first)[1:] == pytest.approx(stats.ttest_1samp(first, 0).confidence_interval())
    welch = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert statistics.difference_interval(first, second)[1:] == pytest.approx(welch)
    assert statistics.difference_interval(np.full(3, 500.0), np.full(3, 200.0)) == (300, 300, 300)


def test_two_seeds_give_no_interval():
    few, enough = np.array([1.0, 3]), np.array([1.0, 2, 3])
    for value, *ends in (
        statistics.mean_interval(few),
        *(each([few, enough]) for each in statistics.AGGREGATES.values()),
    ):
        assert value == 2
        assert np.isnan(ends).all()
