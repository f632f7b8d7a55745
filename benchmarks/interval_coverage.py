"""How often the report's 95% intervals hold the true value, in made-up studies. docs/reports.md has the result.

python benchmarks/interval_coverage.py
"""

import argparse
from collections import Counter

import numpy as np
import pandas as pd
from scipy import stats

from sb3_double import statistics

SHAPES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: rng.lognormal(sigma=0.5, size=size),
    "solved or not": lambda rng, size: (rng.random(size) < 0.7) + rng.normal(0, 0.05, size),
}


def coverage(shape: str, n_tasks: int, n_seeds: int, n_studies: int, seed: int) -> dict[str, float]:
    """Each task has a level and a spread of its own, and the second agent is better by half a spread."""
    rng = np.random.default_rng(seed)
    levels, spreads = rng.random((n_tasks, 1)), rng.uniform(0.1, 0.5, (n_tasks, 1))

    def scores(count: int, gain: float = 0) -> np.ndarray:
        return levels + spreads * (SHAPES[shape](rng, (n_tasks, count)) + gain)

    many, many_better = scores(100_000), scores(100_000, gain=0.5)
    means, threshold = many.mean(axis=1), np.quantile(many, [0.6])
    hits: Counter[str] = Counter()
    iqm, chance, share = stats.trim_mean(many.ravel(), 0.25), np.mean(many_better > many), np.mean(many > threshold)
    for _ in range(n_studies):
        first, better = list(scores(n_seeds)), list(scores(n_seeds, gain=0.5))
        estimates = {
            "`--band bootstrap`": (statistics.percentile_interval(first[0]), means[0]),
            "Difference": (statistics.difference_interval(better[0], first[0]), 0.5 * spreads[0, 0]),
            "Mean": (statistics.mean(first), means.mean()),
            "Median": (statistics.median(first), np.median(means)),
            "IQM": (statistics.interquartile_mean(first), iqm),
            "Profile": (statistics.performance_profile(first, threshold), share),
            "Improvement": (statistics.probability_of_improvement(better, first), chance),
        }
        hits.update({name: int(np.all(low <= true <= high)) for name, ((_, low, high), true) in estimates.items()})
    return {name: 100 * count / n_studies for name, count in hits.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    cases = [(shape, n_tasks, n_seeds) for shape in SHAPES for n_tasks in (1, 5, 26) for n_seeds in (3, 5, 10)]
    print(pd.DataFrame({case: coverage(*case, args.studies, args.seed) for case in cases}).T.round().to_string())
