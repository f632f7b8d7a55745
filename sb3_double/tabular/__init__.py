"""Double learning without neural networks, vectorised over independent runs."""

from sb3_double.envs import value_iteration
from sb3_double.tabular.estimators import (
    double_estimator,
    ensemble_estimator,
    maxmin_estimator,
    single_estimator,
    thrun_schwartz_bias,
)
from sb3_double.tabular.learners import (
    ClippedDoubleQLearning,
    DoubleQLearning,
    EnsembleBootstrappedQLearning,
    MaxminQLearning,
    QLearning,
    visit_decay,
)
from sb3_double.tabular.simulators import Transition

__all__ = [
    "ClippedDoubleQLearning",
    "DoubleQLearning",
    "EnsembleBootstrappedQLearning",
    "MaxminQLearning",
    "QLearning",
    "Transition",
    "double_estimator",
    "ensemble_estimator",
    "maxmin_estimator",
    "single_estimator",
    "thrun_schwartz_bias",
    "value_iteration",
    "visit_decay",
]
