"""Values of dials that depend on the dials chosen before them. K estimators, D dials, B rows, Z atoms.

Q(s, a) = V(s) + Σᵢ [Aᵢ(s, a₁…aᵢ) − max Aᵢ(s, a₁…aᵢ₋₁, ·)]

Any function of the joint action has this form. No term is above 0, so choosing each dial in turn finds the best joint
action exactly, and it is worth V. A dial's advantages are a weighted sum of its `curves`.
"""

from collections.abc import Callable

import torch as th
from torch import Tensor, nn

from sb3_double.learning.acting import Acting
from sb3_double.learning.actions import ActionLayout
from sb3_double.learning.passes import Pass
from sb3_double.learning.returns import Categorical, Returns
from sb3_double.networks.curves import padded_curves
from sb3_double.networks.layers import StackedLinear
from sb3_double.networks.readout import Readout

_WIDTH, _FIRST_EMBEDDING = 64, 0.3
_MOST_DIALS_IN_PRODUCT = 100
_STEEPEST_TILT = 5.0
_FORBIDDEN = -1e30

Combine = Callable[[Tensor, Tensor | None], Tensor]


class Chain(Readout):
    """The head gives independent branches, and a small layer adds what the earlier dials change.

    V is the best of those independent branches, so the chain starts as they do and learns as quickly.
    With atoms, an advantage tilts the state's distribution, since other sums of logits could raise its mean.
    """

    curves: Tensor
    earlier: Tensor
    tilt: Tensor | None

    def __init__(
        self, layout: ActionLayout, returns: Returns, acting: str | Acting, n_estimators: int, n_features: int
    ) -> None:
        super().__init__(layout, returns, acting)
        has_logits = isinstance(returns, Categorical)
        self.curves, self.size = th.from_numpy(padded_curves(layout.dials)), 1 if has_logits else returns.size
        self.n_dials, _, n_curves = self.curves.shape
        self.n_inputs, side = self.n_dials * n_curves, min(self.n_dials, _MOST_DIALS_IN_PRODUCT)
        tilt = th.linspace(-_STEEPEST_TILT, _STEEPEST_TILT, returns.size) if has_logits else None
        self.register_buffer("tilt", tilt, persistent=False)
        self.register_buffer("earlier", th.ones(side, side).tril(-1), persistent=False)

        self.context = StackedLinear(n_estimators, n_features, _WIDTH)
        self.start, self.embedding = (
            nn.Parameter(th.empty(n_estimators, self.n_dials, rows, _WIDTH).uniform_(-1, 1) * _FIRST_EMBEDDING)
            for rows in (1, n_curves)
        )
        self.output = nn.Parameter(th.zeros(n_estimators, self.n_dials, _WIDTH, n_curves * self.size))

    def scale(self, factor: Tensor) -> None:
        self.output.detach().mul_(factor)

    def returns_of(self, made: Pass, choices: Tensor, legal: Tensor | None) -> Tensor:
        top, weights, taken, best = self._along(made, choices, legal)
        return self.returns.expanded(self._moved(top, self._sum_at(taken - best, weights)))

    def outputs(self, made: Pass, choices: Tensor | None = None, legal: Tensor | None = None) -> Tensor:
        """The best action's returns, with each position's advantage after the earlier choices."""
        top, weights, _, best = self._along(made, self.best(made, legal) if choices is None else choices, legal)
        weights = weights.unflatten(-1, (-1, self.size))
        advantages = th.einsum("dpm,kdbmz->kbdpz", self.curves, weights)
        advantages = advantages - (best.unsqueeze(-1) * weights).sum(3).transpose(1, 2).unsqueeze(3)
        by_column = advantages.flatten(2, 3).index_select(2, self.layout.on(top.device).padded_place_of_column)
        return self.returns.expanded(self._moved(top.unsqueeze(2), by_column))

    def best(self, made: Pass, legal: Tensor | None, combine: Combine | None = None) -> Tensor:
        """:param combine: from the estimators' values of a dial and its mask to scores. All then make one choice."""
        by_dial, output, chosen = self._by_dial(legal), self.output / self.n_dials, list[Tensor]()
        top, weights, context = self._by_state(made, by_dial)
        so_far = th.zeros_like(top[..., :1])
        for dial, curves in enumerate(self.curves):
            own = weights[:, dial].baddbmm((context + self.start[:, dial]).relu(), output[:, dial])
            allowed = None if by_dial is None else by_dial[:, dial]
            scores = self._scores(own, curves, allowed)
            if combine:
                advantages = so_far + (scores - scores.amax(-1, keepdim=True))
                advantages = advantages if allowed is None else advantages.where(allowed, 0.0)
                returns = self.returns.expanded(self._moved(top.unsqueeze(2), advantages.unsqueeze(3)))
                scores = combine(self.returns.mean(returns), allowed)[None]
                scores = scores if allowed is None else scores.where(allowed, _FORBIDDEN)
                so_far = advantages.gather(2, scores.argmax(-1, keepdim=True).expand(len(top), -1, -1))
            chosen.append(scores.argmax(-1))
            context = context + curves[chosen[-1]] @ self.embedding[:, dial]
        columns = self.layout.on(top.device).columns_of_dial  # rounding may favour a repeat of the last position
        return columns[th.arange(self.n_dials, device=top.device), th.stack(chosen, -1)]

    def acting_outputs(self, made: Pass, legal: Tensor | None) -> Tensor:
        return self.outputs(made, self._joint_choices(made, legal, None), legal)

    def scores(self, made: Pass, legal: Tensor | None, members: Tensor | None = None) -> Tensor:
        choices = self._joint_choices(made, legal, members)[0]
        return made.raw.new_zeros(choices.shape[0], self.layout.n_outputs).scatter(1, choices, 1.0)

    def _joint_choices(self, made: Pass, legal: Tensor | None, members: Tensor | None) -> Tensor:
        is_alone = len(made.raw) == 1 and self.acting == "mean"
        return self.best(made, legal, None if is_alone else self._combine(members))

    def _by_state(self, made: Pass, legal: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """V `[K, B, Z]`, the weights of the curves `[K, D, B, curves * size]`, and the small layer's input."""
        base = made.raw.mean(2)
        weights = (made.raw - base.unsqueeze(2)) / self.n_dials
        if self.tilt is not None:
            weights = (weights * self.tilt).mean(-1, keepdim=True)
        weights = weights.flatten(2).unflatten(2, (self.n_dials, -1)).transpose(1, 2)
        top = self._moved(base, self._sum_at(self._heights_at_best(weights, legal), weights))
        return top, weights, self.context(made.features)

    def _along(self, made: Pass, choices: Tensor, legal: Tensor | None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """V, and after the earlier choices, each dial's weights, and its curves' heights as taken and at their best."""
        top, weights, context = self._by_state(made, by_dial := self._by_dial(legal))
        taken = self._heights_at((choices - self.layout.on(choices.device).offsets).mT)
        steps = taken @ self.embedding
        if self.n_dials <= _MOST_DIALS_IN_PRODUCT:  # quicker than torch's running sum
            before = (self.earlier @ steps.flatten(2)).view(steps.shape)
        else:
            before = steps.cumsum(1) - steps
        weights = weights + (before + self.start + context.unsqueeze(1)).relu() @ (self.output / self.n_dials)
        return top, weights, taken, self._heights_at_best(weights, by_dial)

    def _by_dial(self, legal: Tensor | None) -> Tensor | None:
        return None if legal is None else legal[:, :, self.layout.on(legal.device).columns_of_dial].transpose(1, 2)

    def _heights_at(self, positions: Tensor) -> Tensor:
        """`[1 or K, D, B, curves]`, at `[1 or K, D, B]`."""
        return self.curves[th.arange(self.n_dials, device=positions.device)[:, None], positions]

    def _heights_at_best(self, weights: Tensor, legal: Tensor | None) -> Tensor:
        return self._heights_at(self._scores(weights.detach(), self.curves, legal).argmax(-1))

    def _scores(self, weights: Tensor, curves: Tensor, legal: Tensor | None) -> Tensor:
        """`[..., positions]`, by the mean of the returns."""
        means = weights if self.size == 1 else weights.unflatten(-1, (-1, self.size)).mean(-1)
        scores = means @ curves.mT
        return scores if legal is None else scores.where(legal, _FORBIDDEN)

    def _sum_at(self, heights: Tensor, weights: Tensor) -> Tensor:
        """Over all dials, `[K, B, size]`."""
        return (heights.unsqueeze(-1) * weights.unflatten(-1, (-1, self.size))).sum(1).sum(2)

    def _moved(self, returns: Tensor, advantages: Tensor) -> Tensor:
        return returns + (advantages if self.tilt is None else advantages * self.tilt)
