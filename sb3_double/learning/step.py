"""A batch as an `Objective` sees it."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch as th
from torch import Tensor

from sb3_double.learning.batch import Tensors
from sb3_double.learning.passes import Pass, Passes

ILLEGAL = -1e9
"""The value of an illegal action. Unlike -inf, it gives 0 when it is multiplied by a probability of 0."""


class Progress(NamedTuple):
    num_timesteps: int = 0
    remaining: float = 1.0


class Prediction(NamedTuple):
    q_values: Tensor
    features: Tensor


class Step:
    """One update's transitions and what the networks make of them. Nothing is computed before you ask for it.

    Every tensor starts with the axes `[estimators, batch]`, and each estimator has its own minibatch there. To
    compare estimators, use the values `_of_all`. Rewards and values are in `unit`s. Only `q_values`, `q_values_of_all`,
    `q_taken`, `features` and `predict` carry a gradient. In all other values of actions, an illegal action has -10⁹.
    """

    def __init__(self, passes: Passes, n_estimators: int, progress: Callable[[], Progress]) -> None:
        self.passes, self.returns = passes, passes.returns
        self._shape, self._progress = (n_estimators, passes.batch_size), progress
        self.figures: dict[str, Tensor] = {}

    def log(self, name: str, value: Tensor | float) -> None:
        """Record the mean of `value` as `train/<name>` in SB3's log."""
        self.figures[name] = th.as_tensor(value).detach().float().mean()

    @property
    def num_timesteps(self) -> int:
        """The agent's step count."""
        return self._progress().num_timesteps

    @property
    def progress_remaining(self) -> float:
        """Falls from 1 to 0 over the run, as SB3's schedules expect."""
        return self._progress().remaining

    @property
    def unit(self) -> Tensor | float:
        """The size, in the task's rewards, of a value of 1. It is 1 without `standardize`."""
        return self.returns.unit_size

    @property
    def levels(self) -> Tensor | None:
        """`[quantiles]`: with `implicit_quantiles`, the levels that this update predicts."""
        return self.passes.online.levels_in(self.passes.noise.prediction)

    # The transitions

    @cached_property
    def observations(self) -> Tensors:
        """`[estimators, batch, ...]` or a dict of such, as the network reads them: standardised, and one-hot."""
        return _each(self.passes.inputs, self._by_estimator)

    @cached_property
    def next_observations(self) -> Tensors:
        """The same at the end of the n-step window."""
        return _each(self.passes.next_inputs, self._by_estimator)

    @cached_property
    def actions(self) -> Tensor:
        """`[estimators, batch]`: each action's index in `q_values`. With branches, `[estimators, batch, dials]`."""
        return self.passes.choices.expand(*self._shape, -1).squeeze(-1)

    @cached_property
    def rewards(self) -> Tensor:
        """`[estimators, batch]`, discounted and summed over the n-step window."""
        return self.returns.scaled(self.passes.batch.rewards).expand(self._shape)

    @cached_property
    def discounts(self) -> Tensor:
        """`[estimators, batch]`: γ to the power of the window's length, or 0 after a termination."""
        return self.passes.batch.discounts.expand(self._shape)

    @cached_property
    def masks(self) -> Tensor:
        """`[estimators, batch, actions]`, true for each legal action."""
        return self._legal(self.passes.batch.masks)

    @cached_property
    def next_masks(self) -> Tensor:
        """The same in the next state."""
        return self._legal(self.passes.batch.next_masks)

    # The present state's values

    @cached_property
    def q_values(self) -> Tensor:
        """`[estimators, batch, actions]` by the online network, legal or not."""
        with th.enable_grad():
            return self._learning_values(self.passes.prediction)

    @cached_property
    def q_taken(self) -> Tensor:
        """`[estimators, batch]`: the online network's value of the action taken."""
        with th.enable_grad():
            return self.returns.damped(self.returns.value(self.passes.taken))

    @property
    def features(self) -> Tensor:
        """`[estimators, batch, features]`: the online network's last hidden layer."""
        return self.passes.prediction.features

    @cached_property
    def target_q_values(self) -> Tensor:
        """`[estimators, batch, actions]` by the target network."""
        with th.no_grad():
            made = self.passes.fixed_pass("target", False, self.passes.n_minibatches)
            return self._values("target", made).where(self.masks, ILLEGAL)

    def taken(self, values: Tensor) -> Tensor:
        """From `[estimators, batch, actions]`, the entry of the action taken. With branches, the mean over dials."""
        return values.gather(-1, self.passes.choices.expand(*self._shape, -1)).mean(-1)

    def predict(self, observations: Tensors) -> Prediction:
        """The online network's `q_values` and `features` of other observations, shaped like `step.observations`."""
        n_minibatches = self.passes.n_minibatches
        rows = _each(observations, lambda part: part[:n_minibatches].flatten(0, 1))
        made = self.passes.learning_pass(rows, n_minibatches)
        return Prediction(self._learning_values(made), made.features)

    def _values(self, network: str, made: Pass) -> Tensor:
        passes = self.passes
        return passes.layout.as_branch_values(self.returns.value(passes.outputs(network, made)), passes.legal)

    def _learning_values(self, made: Pass) -> Tensor:
        return self.returns.damped(self._values("online", made))

    # The next state's values

    @cached_property
    def next_value(self) -> Tensor:
        """`[estimators, batch]`: the value that the agent's own target rule bootstraps from."""
        return self.returns.value(self.passes.bootstrap[0])

    @cached_property
    def next_q_values(self) -> Tensor:
        """`[estimators, batch, actions]` by the online network."""
        return self._next("online")

    @cached_property
    def next_target_q_values(self) -> Tensor:
        """`[estimators, batch, actions]` by the target network."""
        return self._next("target")

    @cached_property
    def selector_values(self) -> Tensor:
        """`[estimators, batch, actions]`: those by which double learning picks the next action."""
        return self._next(self.passes.networks.selector)

    @cached_property
    def evaluator_values(self) -> Tensor:
        """`[estimators, batch, actions]`: those by which it values it. Of several estimators, the others' mean."""
        passes, count = self.passes, self._shape[0]

        def of_others(choices: Tensor | None) -> Tensor:
            values = self._next_values(passes.networks.evaluator, choices)
            return values.flip(0) if count <= 2 else (values.sum(0) - values) / (count - 1)

        if passes.layout.is_chained:  # along the action that each learner selects
            others = th.stack([of_others(best[None])[learner] for learner, best in enumerate(passes.candidates)])
        else:
            others = of_others(None)
        return self._own_rows(others).where(self.next_masks, ILLEGAL)

    def _next(self, network: str) -> Tensor:
        return self._own_rows(self._next_values(network)).where(self.next_masks, ILLEGAL)

    def _next_values(self, network: str, choices: Tensor | None = None) -> Tensor:
        """`[estimators, rows of all minibatches, actions]`"""
        passes = self.passes
        return passes.layout.as_branch_values(
            self.returns.value(passes.next_outputs(network, choices)), passes.next_legal
        )

    def _own_rows(self, values: Tensor) -> Tensor:
        if self.passes.n_minibatches == 1:
            return values
        return th.stack([own[self.passes.rows_of(learner)] for learner, own in enumerate(values)])

    # All estimators' values of the same states

    @cached_property
    def q_values_of_all(self) -> Tensor:
        """`[estimators, batch, estimators, actions]`: at each row, what every online estimator makes of its state."""
        passes = self.passes
        with th.enable_grad():
            if passes.n_minibatches == 1:
                return self._of_all(self.q_values)
            legal = None if passes.legal is None else passes.legal.flatten(0, 1)[None]
            made, choices = passes.learning_pass(passes.inputs, 1), passes.choices.flatten(0, 1)[None]
            values = self.returns.value(passes.online.readout.outputs(made, choices, legal))
            return self._of_all(self.returns.damped(passes.layout.as_branch_values(values, legal)))

    @cached_property
    def next_q_values_of_all(self) -> Tensor:
        """The same of the next state."""
        return self._of_all(self._next_values("online")).where(self.next_masks.unsqueeze(2), ILLEGAL)

    @cached_property
    def next_target_q_values_of_all(self) -> Tensor:
        """The same by the target networks."""
        return self._of_all(self._next_values("target")).where(self.next_masks.unsqueeze(2), ILLEGAL)

    def _of_all(self, values: Tensor) -> Tensor:
        return self._by_estimator(values.transpose(0, 1))

    def _legal(self, masks: Tensor | None) -> Tensor:
        if masks is None:
            return self.discounts.new_ones((), dtype=th.bool).expand(*self._shape, self.passes.layout.n_outputs)
        return self._by_estimator(self.passes.layout.legal_outputs(masks))

    def _by_estimator(self, rows: Tensor) -> Tensor:
        return rows.unflatten(0, (-1, self._shape[1])).expand(*self._shape, *rows.shape[1:])


def _each(obs: Tensors, function: Callable[[Tensor], Tensor]) -> Tensors:
    return {key: function(part) for key, part in obs.items()} if isinstance(obs, dict) else function(obs)
