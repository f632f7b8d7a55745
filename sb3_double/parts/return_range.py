"""Moves a categorical agent's atoms with its values, unless the user has fixed them."""

import math
import warnings
from typing import Any

import numpy as np
import torch as th

from sb3_double.learning.batch import Batch
from sb3_double.parts.run import Run

_FIRST_RANGE = 3
"""On each side of 0, in units of the largest reward."""
_TAIL = 0.02
"""The share of the next states' returns that may lie beyond each end."""
_SLACK = 1.25
"""A new range is at least so much wider than needed."""
_FORGETTING = 0.2
"""How far the needed range shrinks at a refresh, towards what one batch needs. It grows at once."""
_LOGIT_DROP_OF_NEW_ATOMS = 5.0
_FITTING_STEPS, _FITTING_RATE = 50, 0.3
_TOLERATED_CLIPPING = 0.01


class RangeKeeper:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.reward_bounds: list[float] = [math.inf, -math.inf] * 2
        """The lowest and the highest reward ever drawn: where the episode goes on, and then where it ends."""
        self.needed: tuple[float, float] | None = None
        self._has_warned = False

    def refresh(self, online: Any, target: Any, batch: Batch, rewards: np.ndarray, discounts: np.ndarray) -> None:
        """:param rewards: of all batches since the last call, with their `discounts`"""
        rewards = rewards.astype(float)
        for index, some in ((0, rewards[discounts > 0]), (2, rewards[discounts == 0])):
            low, high = self.reward_bounds[index : index + 2]
            self.reward_bounds[index : index + 2] = some.min(initial=low), some.max(initial=high)
        # Where the values are heading. They would creep there, if the atoms only kept a step ahead of them.
        typical_return = rewards.sum() / max((1 - discounts).sum(), 1)
        if self.run.settings.v_min is not None:
            self._warn_if_clipped(target, batch)
        elif online.returns.has_range:
            self._follow(online, target, batch, typical_return)
        elif largest := max(abs(bound) for bound in self.reward_bounds if math.isfinite(bound)):
            # So far every return was 0, which is the middle of the old range and of the new one.
            bound = max(_FIRST_RANGE * largest, 1.5 * abs(typical_return))
            set_range([online, target], -bound, bound)

    def _follow(self, online: Any, target: Any, batch: Batch, typical_return: float) -> None:
        atoms, probabilities = _greedy_distributions(target, batch)
        cumulative, means = probabilities.mean(0).cumsum(), probabilities @ atoms
        tails = atoms[cumulative.searchsorted([_TAIL, 1 - _TAIL])]
        discount = batch.discounts.max().item()
        lowest, highest, lowest_at_end, highest_at_end = self.reward_bounds
        low = min(lowest + discount * min(tails[0], means.min()), lowest_at_end, typical_return)
        high = max(highest + discount * max(tails[1], means.max()), highest_at_end, typical_return)

        old_low, old_high = self.needed or (atoms[0], atoms[-1])
        low, high = (
            min(low, old_low + _FORGETTING * (low - old_low)),
            max(high, old_high + _FORGETTING * (high - old_high)),
        )
        self.needed = float(low), float(high)
        # Returns that are all equal would shrink the range until float32 could not tell its atoms apart.
        width = max(_SLACK * (high - low), 0.02 * max(abs(low), abs(high)))
        if width and (low < atoms[0] or high > atoms[-1] or 2 * width < atoms[-1] - atoms[0]):
            for network in (online, target):
                move_atoms(network, (low + high) / 2, width, batch.observations)

    def _warn_if_clipped(self, target: Any, batch: Batch) -> None:
        if self._has_warned:
            return
        atoms, probabilities = _greedy_distributions(target, batch)
        rewards, discounts = (column.flatten().numpy(force=True) for column in (batch.rewards, batch.discounts))
        wanted = rewards + discounts * (probabilities @ atoms).reshape(-1, len(rewards))
        # What is clipped at one step adds up over the steps that follow.
        clipped = np.abs(wanted - wanted.clip(atoms[0], atoms[-1])) / np.maximum(1 - discounts, 0.01)
        if clipped.mean() > _TOLERATED_CLIPPING * (atoms[-1] - atoms[0]):
            self._has_warned = True
            warnings.warn(
                f"The returns reach beyond the atoms, from v_min={atoms[0]:.3g} to v_max={atoms[-1]:.3g}, so the "
                "learned values are clipped. Widen them, or leave both unset for a range that follows the values.",
                stacklevel=2,
            )

    def state_dict(self) -> dict[str, Any]:
        return {"reward_bounds": self.reward_bounds, "needed": self.needed}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.reward_bounds, self.needed = state["reward_bounds"], state["needed"]


def _greedy_distributions(network: Any, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """The atoms, and each estimator's probabilities for each next state's best action, `[estimators * rows, atoms]`."""
    network.set_training_mode(False)
    outputs = network.outputs(network.preprocess(batch.next_observations))
    values, layout = network.returns.mean(outputs), network.layout.on(outputs.device)
    if batch.next_masks is not None:
        values = values.where(layout.legal_outputs(batch.next_masks), -th.inf)
    best = outputs.take_along_dim(layout.best(values).unsqueeze(-1), 2)
    probabilities = best.softmax(-1).mean(2).flatten(0, 1)
    return network.returns.atoms.numpy(force=True).astype(float), probabilities.numpy(force=True)


def set_range(networks: list[Any], low: float, high: float) -> None:
    for network in networks:
        network.returns.set_range(low, high)


def move_atoms(network: Any, middle: float, width: float, obs: Any) -> None:
    """Cover this range, and keep the distributions.

    The atoms move by whole places, and their spacing is doubled or halved, so that old atoms stay with their logits.
    """
    network.set_training_mode(False)
    inputs = network.preprocess(obs)
    values, mass = (part.detach().clone() for part in network.returns.distribution(network.outputs(inputs)))
    old = network.returns.atoms.numpy(force=True).astype(float)
    last, spacing = len(old) - 1, (old[-1] - old[0]) / (len(old) - 1)
    zoom = 2.0 ** math.ceil(math.log2(width / (last * spacing)))
    # The new atoms, as places among the old ones.
    first, grain = (middle - old[0]) / spacing - zoom * last / 2, min(zoom, 1)
    places = round(first / grain) * grain + zoom * np.arange(last + 1)
    mixture = np.stack([np.interp(places, np.arange(last + 1), column) for column in np.eye(last + 1)], 1)
    distances = np.abs(places - places.round().clip(0, last)) / zoom
    offsets = -_LOGIT_DROP_OF_NEW_ATOMS * np.minimum(distances, 1)
    network.head.mix_atoms(*(th.tensor(x, dtype=th.float32).to(network.device) for x in (mixture, offsets)))
    network.returns.set_range(*(old[0] + spacing * places[[0, -1]]))
    if zoom > 1:  # the atoms that were dropped had mass too
        _fit_outputs(network, inputs, network.returns.project(values, mass))


@th.enable_grad()
def _fit_outputs(network: Any, inputs: Any, wanted: th.Tensor) -> None:
    layers = network.head.output_layers()
    weights = [weight for layer in layers for weight in (layer.weight, layer.bias) if weight.requires_grad]
    optimizer = th.optim.Adam([{"params": weights}], eps=1e-4)
    for rate in np.linspace(_FITTING_RATE / math.sqrt(layers[0].n_in), 0, _FITTING_STEPS if weights else 0).tolist():
        loss = network.returns.loss(network.outputs(inputs), wanted).mean()
        for weight, gradient in zip(weights, th.autograd.grad(loss, weights), strict=True):
            weight.grad = gradient
        optimizer.param_groups[0]["lr"] = rate
        optimizer.step()
