"""Keeps the networks' scales in step with the data: their inputs, their unit of value, and their atoms."""

from typing import Any

import torch as th

from sb3_double.agent.return_range import RangeKeeper
from sb3_double.learning.batch import Batch
from sb3_double.networks.policies import MlpPolicy
from sb3_double.settings import Settings

_BATCHES_BETWEEN_REFRESHES = 32


class Scales:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.n_batches = settings, 0
        self.range_keeper = RangeKeeper(settings)

    def observe(self, policy: MlpPolicy, batch: Batch) -> None:
        """Call it with each batch, before the update on it."""
        if not self.settings.standardize and not self.settings.n_atoms:
            return
        if (unit := policy.q_net.returns.unit) is not None:
            unit.add(batch.rewards)
        if self.settings.n_atoms:
            self.range_keeper.add(batch)
        self.n_batches += 1
        interval = 1 if self.n_batches <= _BATCHES_BETWEEN_REFRESHES else _BATCHES_BETWEEN_REFRESHES
        if self.n_batches % interval == 0:
            self._refresh(policy, batch, interval)

    @th.no_grad()
    def _refresh(self, policy: MlpPolicy, batch: Batch, n_batches: int) -> None:
        online, target = policy.q_net, policy.q_net_target
        if self.settings.standardize:
            online.inputs.observe(batch.observations)
            online.inputs.observe(batch.next_observations)
            _copy_buffers(online.inputs, target.inputs)
        if (unit := online.returns.unit) is not None:
            factor = unit.refresh(n_batches)
            _copy_buffers(online.returns, target.returns)
            for network in (online, target):  # so that what they have learned stays, as in Pop-Art
                network.head.scale_outputs(factor)
        if self.settings.n_atoms:
            self.range_keeper.refresh(online, target, batch)

    def state_dict(self) -> dict[str, Any]:
        return {"n_batches": self.n_batches, "range": self.range_keeper.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.n_batches = state["n_batches"]
        self.range_keeper.load_state_dict(state["range"])


def _copy_buffers(source: th.nn.Module, target: th.nn.Module) -> None:
    for old, new in zip(target.buffers(), source.buffers(), strict=True):
        old.copy_(new)
