"""Keeps the unit of scalar values and of quantiles in step with the rewards, and bends their scale for disasters."""

import torch as th
from torch import Tensor

from sb3_double.learning.batch import Batch
from sb3_double.learning.standardization import RewardUnit
from sb3_double.networks.q_network import QNetwork
from sb3_double.parts.reward_sizes import RewardSizes

_TOLERATED_CHANGE = 3
"""On a bent scale no rescaling keeps all values, so the unit moves only when it is this far off."""
_DROP_THAT_FORGETS = 30
"""In a unit so much smaller, what has been learned is mostly noise, which bootstrapping would keep for long."""
_LOWEST_GREEDY_VALUE = -1000
"""In ordinary rewards. Bootstrapping on the logarithmic part of the scale multiplies errors, so it must stay rare."""


class UnitKeeper:
    def __init__(self, sizes: RewardSizes) -> None:
        self.sizes = sizes
        self.disasters_are_unavoidable = False

    def refresh(self, networks: list[QNetwork], batch: Batch, rewards: Tensor) -> None:
        """The output layers are rescaled, so that what they have learned stays, as in Pop-Art."""
        online, *targets = networks
        returns, unit, sizes = online.returns, online.returns.unit, self.sizes
        assert unit is not None
        # A policy seeks out large gains, so they always count towards the unit.
        reward = sizes.ordinary and max(sizes.ordinary, sizes.gains.rms)
        has_disasters = sizes.losses.drowns(reward)
        self.disasters_are_unavoidable &= has_disasters
        if returns.bend is None and (self.disasters_are_unavoidable or not has_disasters):
            factor = self._follow_linearly(unit, rewards)
        elif returns.bend is not None and _usual_value(online, batch) < _LOWEST_GREEDY_VALUE * unit.reward:
            self.disasters_are_unavoidable, returns.bend = True, None
            factor = unit.set_reward(max(sizes.rms, unit.reward))
        elif returns.bend is None or (reward and not 1 / _TOLERATED_CHANGE < unit.reward / reward < _TOLERATED_CHANGE):
            factor = _bend_around(reward, online, unit, batch)
        else:
            return
        for target in targets:
            target.returns.load_state_dict(returns.state_dict())
        for network in networks:
            network.scale_outputs(factor)

    def _follow_linearly(self, unit: RewardUnit, rewards: Tensor) -> Tensor:
        if self.sizes.cover_the_buffer and unit.reward > _DROP_THAT_FORGETS * self.sizes.rms > 0:
            unit.set_reward(self.sizes.rms)  # the rewards that made it large have left the buffer
        return unit.observe(rewards)


def _bend_around(reward: float, network: QNetwork, unit: RewardUnit, batch: Batch) -> Tensor:
    """Returns the factor on the last layer, which makes neither ordinary values nor the lowest one grow."""
    returns = network.returns
    network.set_training_mode(False)
    lowest = network.outputs_at(batch.observations, batch.memories).min().clamp(max=-1e-3)
    before, drop = returns.compressed(lowest), unit.set_reward(reward)
    drop = drop.where(drop < _DROP_THAT_FORGETS, 1.0)
    returns.bend_around(reward)
    return th.minimum(drop, returns.compressed(lowest * drop) / before)


def _usual_value(network: QNetwork, batch: Batch) -> float:
    values = network.returns.mean(greedy_outputs(network, batch)).mean(2)
    return values.cpu().median().item()


def greedy_outputs(network: QNetwork, batch: Batch) -> Tensor:
    """Of each next state's best action, `[estimators, rows, branches, atoms]`."""
    network.set_training_mode(False)
    made, masks = network.run_on(batch.next_observations, batch.next_memories), batch.next_masks
    legal = None if masks is None else network.layout.on(masks.device).legal_outputs(masks)[None]
    best = network.readout.best(made, legal)
    return network.readout.outputs(made, best, legal).take_along_dim(best.unsqueeze(-1), 2)
