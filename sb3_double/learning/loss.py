"""Joins the networks and an objective into the function that an update differentiates."""

from collections.abc import Callable
from typing import NamedTuple

import torch as th
from torch import Tensor, nn

from sb3_double.learning.batch import Batch, Noise
from sb3_double.learning.conservative import conservative_penalty
from sb3_double.learning.objective import Objective, mean_over_rows
from sb3_double.learning.passes import Network, Passes
from sb3_double.learning.recordable import is_recordable
from sb3_double.learning.step import Progress, Step
from sb3_double.learning.targets import TargetRule, find_rule

FIGURES = "loss", "q_mean", "td_error", "estimator_gap"


class Errors(NamedTuple):
    """What a step leaves for the priorities and the log."""

    priorities: Tensor
    """`[K, B]`: the size of the TD error, or a distribution's loss"""
    figures: Tensor
    """Those of `FIGURES`. The last needs several estimators."""
    own_figures: dict[str, Tensor]


class Loss(nn.Module):
    """It takes plain values and never the settings, so that the fast path can see when one changes."""

    def __init__(
        self,
        online: Network,
        target: Network,
        older_targets: nn.ModuleList,
        objective: Objective,
        selector: str,
        evaluator: str,
        rule: str | TargetRule,
        conservative: float,
        progress: Callable[[], Progress] = Progress,
    ) -> None:
        super().__init__()
        self.online, self.target, self.objective = online, target, objective
        self.older_targets = older_targets
        self.selector, self.evaluator, self.rule = selector, evaluator, find_rule(rule)
        self.conservative = conservative
        self.read_progress = _refuse_schedule if is_recordable(objective) else progress

    def trained_parameters(self) -> dict[str, nn.Parameter]:
        return {name: x for name, x in self.named_parameters() if not name.startswith(("target.", "older_targets."))}

    def step(self, batch: Batch, noise: Noise) -> Step:
        return Step(Passes(self, batch, noise), self.online.n_estimators, self.read_progress)

    def with_penalty(self, loss: Tensor, step: Step) -> Tensor:
        if not self.conservative:
            return loss
        step.log("conservative_penalty", penalty := conservative_penalty(step))
        return loss + self.conservative * mean_over_rows(penalty, step)

    def forward(self, batch: Batch, noise: Noise) -> tuple[Tensor, Errors]:
        step = self.step(batch, noise)
        loss, row_losses, targets = self.objective(step)
        loss = self.with_penalty(loss, step)

        with th.no_grad():
            returns, predicted, next_values = step.returns, step.passes.taken, step.passes.bootstrap[1]
            q_values = returns.mean(predicted)
            td_errors = (q_values - returns.target_mean(targets)).abs()
            figures = [returns.loss_in_task_units(loss), q_values.mean(), td_errors.mean()]
            if len(next_values) > 1:
                figures.append((next_values.amax(0) - next_values.amin(0)).mean())
            return loss, Errors(returns.priorities(predicted, targets, row_losses), th.stack(figures), step.figures)


def _refuse_schedule() -> Progress:
    raise ValueError("An objective that reads the run's progress changes at every step. Remove its recordable = True.")
