"""From a network's last layer to the returns of actions, and to the choice among them."""

from functools import partial

import torch as th
from torch import Tensor, nn

from sb3_double.learning.acting import WAYS, Acting, joint_scores
from sb3_double.learning.actions import ActionLayout
from sb3_double.learning.passes import Pass
from sb3_double.learning.returns import Returns
from sb3_double.networks.curves import curves_of


class Readout(nn.Module):
    """For an output for each joint action, or for independent branches. K estimators, B rows, Z atoms.

    `choices` are `[1 or K, B, branches]`, `legal` is `[1 or K, B, outputs]`, and `members` has the estimator that
    chooses in each row.
    """

    returns: Returns
    curves: Tensor | None

    def __init__(self, layout: ActionLayout, returns: Returns, acting: str | Acting) -> None:
        super().__init__()
        vars(self).update(returns=returns)  # it is the network's layer, and stored under that name alone
        self.layout, self.acting, self.n_inputs = layout, acting, layout.n_outputs
        self.register_buffer("curves", None, persistent=False)
        if layout.dials.is_ordered.any() and not layout.is_joint and not layout.is_chained:
            self.curves = th.block_diag(*map(th.from_numpy, curves_of(layout.dials)))
            self.n_inputs = self.curves.shape[1]

    def scale(self, factor: Tensor) -> None:
        """Multiply the outputs of any last layer that it has itself."""

    def outputs(self, made: Pass, choices: Tensor | None = None, legal: Tensor | None = None) -> Tensor:
        """`[K, B, outputs, Z]`. A chain follows `choices`, or else each estimator's best legal action."""
        raw, returns = made.raw, self.returns
        if self.curves is not None:
            base = raw.mean(2, keepdim=True)  # a dueling head's value is in the weight of every curve
            raw = base + ((raw - base).mT @ self.curves.T).mT
        if returns.bend is None or returns.unit is None or self.layout.n_branches == 1:
            return returns.expanded(raw)
        # Branches may drift apart by any offsets that cancel, and a bent scale would blow those up.
        layout = self.layout.on(raw.device)
        best = raw.detach()[:, :, layout.columns_of_dial].amax(3)
        return returns.expanded(best.mean(2, keepdim=True)) + returns.expanded(raw - best[:, :, layout.dial_of_column])

    def returns_of(self, made: Pass, choices: Tensor, legal: Tensor | None) -> Tensor:
        """`[K, B, Z]`, of one action in each row."""
        outputs = self.outputs(made)
        picked = outputs.gather(2, choices.unsqueeze(-1).expand(len(outputs), -1, -1, self.returns.size))
        return picked.squeeze(2) if self.layout.n_branches == 1 else self.returns.join(picked)

    def best(self, made: Pass, legal: Tensor | None) -> Tensor:
        """Each estimator's own best choices."""
        values = self.returns.mean(self.outputs(made))
        return self.layout.on(values.device).best(values if legal is None else values.where(legal, -th.inf))

    def acting_outputs(self, made: Pass, legal: Tensor | None) -> Tensor:
        """As `outputs`, where a chain follows the estimators' joint choice."""
        return self.outputs(made)

    def scores(self, made: Pass, legal: Tensor | None, members: Tensor | None = None) -> Tensor:
        """`[B, outputs]`, of which the highest legal ones are the estimators' joint choice."""
        values, layout = self.returns.mean(self.outputs(made)), self.layout.on(made.raw.device)
        if layout.n_branches == 1 or self.acting in ("mean", "episode"):
            return self._combine(members)(values, legal)
        # Each dial holds its own vote.
        by_dial = [x if x is None else x[:, :, layout.columns_of_dial].flatten(1, 2) for x in (values, legal)]
        return self._combine(None)(*by_dial).view(values.shape[1], -1)[:, layout.padded_place_of_column]

    def _combine(self, members: Tensor | None) -> partial[Tensor]:
        return partial(
            joint_scores, WAYS[self.acting] if isinstance(self.acting, str) else self.acting, members=members
        )
