"""Moves a categorical agent's atoms with its values, unless the user has fixed them."""

import functools
import math
import warnings
from collections.abc import Callable

import numpy as np
import torch as th

from sb3_double.learning.batch import Batch
from sb3_double.learning.returns import Categorical
from sb3_double.networks.q_network import QNetwork
from sb3_double.parts.reward_sizes import RewardSizes
from sb3_double.parts.run import Run
from sb3_double.parts.value_unit import greedy_outputs
from sb3_double.validation import Values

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
_LONGEST_HORIZON = 1000
_BENT_SLACK = 8
_COARSEST_KEPT = 10
"""The spacing of atoms, in ordinary rewards."""


class RangeKeeper:
    def __init__(self, run: Run, sizes: RewardSizes) -> None:
        self.run, self.sizes = run, sizes
        self.reward_bounds: list[float] = [math.inf, -math.inf] * 2
        """The lowest and the highest reward drawn: where the episode goes on, and then where it ends."""
        self.needed: tuple[float, float] | None = None
        self._has_warned = False

    def refresh(self, networks: list[QNetwork], batch: Batch, rewards: np.ndarray, discounts: np.ndarray) -> None:
        """:param rewards: of all batches since the last call, with their `discounts`"""
        rewards, (online, target, *_) = rewards.astype(float), networks
        for index, some in ((0, rewards[discounts > 0]), (2, rewards[discounts == 0])):
            low, high = self.reward_bounds[index : index + 2]
            self.reward_bounds[index : index + 2] = some.min(initial=low), some.max(initial=high)
        if self.sizes.cover_the_buffer:  # a reward that has left the buffer needs no atoms
            least, most = -self.sizes.losses.largest, self.sizes.gains.largest
            self.reward_bounds = [min(max(x, least), most) if math.isfinite(x) else x for x in self.reward_bounds]
        # Where the values are heading. They would creep there, if the atoms only kept a step ahead of them.
        typical_return = rewards.sum() / max((1 - discounts).sum(), 1)
        if self.run.settings.v_min is not None:
            self._warn_if_clipped(target, batch)
        elif online.returns.bend is not None or self.sizes.are_lopsided:
            self._follow_bent(networks, batch)
        elif _atoms_of(online).has_range:
            self._follow(networks, batch, typical_return)
        elif largest := max(abs(bound) for bound in self.reward_bounds if math.isfinite(bound)):
            # So far every return was 0, which is the middle of the old range and of the new one.
            bound = max(_FIRST_RANGE * largest, 1.5 * abs(typical_return))
            set_range(networks, -bound, bound)

    def _follow(self, networks: list[QNetwork], batch: Batch, typical_return: float) -> None:
        atoms, probabilities = _greedy_distributions(networks[1], batch)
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
            for network in networks:
                move_atoms(network, (low + high) / 2, width, batch)

    def _follow_bent(self, networks: list[QNetwork], batch: Batch) -> None:
        """Far atoms are cheap on a bent scale, so they cover all that the rewards can add up to."""
        returns, reward = _atoms_of(networks[0]), self.sizes.ordinary
        if not reward:
            return
        horizon = 1 / max(1 - self.run.settings.gamma, 1 / _LONGEST_HORIZON)
        lowest, highest, lowest_at_end, highest_at_end = self.reward_bounds
        low = min(lowest * horizon, -reward) + min(lowest_at_end, 0)
        high = max(highest * horizon, reward) + max(highest_at_end, 0)
        first, last = returns.atoms[[0, -1]].tolist()
        # Each of these is 2 just after a move.
        ratios = first / low, last / high, 2 * float(returns.unit_size) * returns.typical_reward / reward
        if returns.bend is None or not all(1 <= ratio < _BENT_SLACK for ratio in ratios):
            for network in networks:
                bend_atoms(network, reward, 2 * low, 2 * high, batch)

    def _warn_if_clipped(self, target: QNetwork, batch: Batch) -> None:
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

    def state_dict(self) -> Values:
        return {"reward_bounds": self.reward_bounds, "needed": self.needed}

    def load_state_dict(self, state: Values) -> None:
        self.reward_bounds, self.needed = state["reward_bounds"], state["needed"]


def _atoms_of(network: QNetwork) -> Categorical:
    assert isinstance(network.returns, Categorical)
    return network.returns


def _greedy_distributions(network: QNetwork, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """The atoms, and each estimator's probabilities for each next state's best action, `[estimators * rows, atoms]`."""
    probabilities = greedy_outputs(network, batch).softmax(-1).mean(2).flatten(0, 1)
    return _atoms_of(network).atoms.numpy(force=True).astype(float), probabilities.numpy(force=True)


def set_range(networks: list[QNetwork], low: float, high: float) -> None:
    for network in networks:
        _atoms_of(network).set_range(low, high)


def move_atoms(network: QNetwork, middle: float, width: float, batch: Batch) -> None:
    """Cover this range, and keep the distributions.

    The atoms move by whole places, and their spacing is doubled or halved, so that old atoms stay with their logits.
    """
    network.set_training_mode(False)
    outputs = functools.partial(network.outputs_at, batch.observations, batch.memories)
    values, mass = (part.detach().clone() for part in network.returns.distribution(outputs()))
    old = _atoms_of(network).atoms.numpy(force=True).astype(float)
    last, spacing = len(old) - 1, (old[-1] - old[0]) / (len(old) - 1)
    zoom = 2.0 ** math.ceil(math.log2(width / (last * spacing)))
    # The new atoms, as places among the old ones.
    first, grain = (middle - old[0]) / spacing - zoom * last / 2, min(zoom, 1)
    places = round(first / grain) * grain + zoom * np.arange(last + 1)
    mixture = _interpolation(places, np.arange(last + 1))
    distances = np.abs(places - places.round().clip(0, last)) / zoom
    offsets = -_LOGIT_DROP_OF_NEW_ATOMS * np.minimum(distances, 1)
    network.head.mix_atoms(mixture, offsets)
    _atoms_of(network).set_range(*(old[0] + spacing * places[[0, -1]]))
    if zoom > 1:  # the atoms that were dropped had mass too
        _fit_outputs(network, outputs, _atoms_of(network).project(values, mass))


def bend_atoms(network: QNetwork, reward: float, low: float, high: float, batch: Batch) -> None:
    """Cover this range on a bent scale. The distributions stay, unless they were too coarse to hold such a reward."""
    network.set_training_mode(False)
    returns, outputs = _atoms_of(network), functools.partial(network.outputs_at, batch.observations, batch.memories)
    values, mass = (part.detach().clone() for part in returns.distribution(outputs()))
    old = returns.atoms.numpy(force=True).astype(float)
    is_kept = returns.has_range and np.diff(old).min() < _COARSEST_KEPT * reward
    returns.bend_around(reward)
    returns.set_range(low, high)
    new = returns.atoms.numpy(force=True).astype(float)
    mixture, nearest = (
        (_interpolation(new, old), new.clip(old[0], old[-1])) if is_kept else (np.zeros((len(new),) * 2), 0)
    )
    # Far atoms start with no chance at all, since bootstrapping would hand it on.
    offsets = -_LOGIT_DROP_OF_NEW_ATOMS * np.minimum(np.abs(new - nearest) / np.gradient(new), 2.5)
    network.head.mix_atoms(mixture, offsets)
    if is_kept:
        _fit_outputs(network, outputs, returns.project(values, mass))


def _interpolation(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """The matrix from values at the old places to values at the new ones."""
    return np.stack([np.interp(new, old, column) for column in np.eye(len(old))], 1)


@th.enable_grad()
def _fit_outputs(network: QNetwork, outputs: Callable[[], th.Tensor], wanted: th.Tensor) -> None:
    layers = network.head.output_layers()
    weights = [weight for layer in layers for weight in (layer.weight, layer.bias) if weight.requires_grad]
    optimizer = th.optim.Adam([{"params": weights}], eps=1e-4)
    for rate in np.linspace(_FITTING_RATE / math.sqrt(layers[0].n_in), 0, _FITTING_STEPS if weights else 0).tolist():
        loss = network.returns.loss(outputs(), wanted).mean()
        for weight, gradient in zip(weights, th.autograd.grad(loss, weights), strict=True):
            weight.grad = gradient
        optimizer.param_groups[0]["lr"] = rate
        optimizer.step()
