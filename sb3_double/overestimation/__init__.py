"""Measure how far an agent's predicted values lie above the returns that it gets."""

from sb3_double.overestimation.callback import OverestimationCallback
from sb3_double.overestimation.measure import measure_overestimation
from sb3_double.overestimation.plot import plot_overestimation
from sb3_double.overestimation.result import Overestimation

__all__ = ["Overestimation", "OverestimationCallback", "measure_overestimation", "plot_overestimation"]
