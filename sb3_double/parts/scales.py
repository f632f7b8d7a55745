"""Keeps the networks' scales in step with the data: their inputs, their unit of value, and their atoms."""

import torch as th
from torch import Tensor

from sb3_double.learning.batch import Batch
from sb3_double.networks.policies import MlpPolicy
from sb3_double.networks.q_network import QNetwork
from sb3_double.parts.return_range import RangeKeeper
from sb3_double.parts.reward_sizes import RewardSizes
from sb3_double.parts.run import Run
from sb3_double.parts.value_unit import UnitKeeper
from sb3_double.validation import Values

_BATCHES_BETWEEN_REFRESHES = 64
_FIRST_BATCHES = 32
"""Each of these is followed by a refresh."""


class Scales:
    def __init__(self, run: Run) -> None:
        self.run, self.n_batches = run, 0
        self.sizes = RewardSizes()
        self.unit_keeper, self.range_keeper = UnitKeeper(self.sizes), RangeKeeper(run, self.sizes)
        self._unread: list[tuple[Tensor, Tensor]] = []
        """The rewards and discounts since the last refresh. All of them count, or a rare reward would be missed."""

    def observe(self, policy: MlpPolicy, batch: Batch) -> None:
        """Call it with each batch, before the update on it."""
        if self.run.settings.standardize or self.run.settings.n_atoms:
            self._unread.append((batch.rewards, batch.discounts))
            self.n_batches += 1
            if self.n_batches <= _FIRST_BATCHES or self.n_batches % _BATCHES_BETWEEN_REFRESHES == 0:
                self._refresh(policy.networks, batch)

    @th.no_grad()
    def _refresh(self, networks: list[QNetwork], batch: Batch) -> None:
        online, *targets = networks
        device, unread, self._unread = batch.rewards.device, self._unread, []
        rewards, discounts = (th.cat([x.to(device).flatten() for x in column]) for column in zip(*unread, strict=True))
        if self.run.settings.standardize:
            self.sizes.observe(rewards.numpy(force=True), self.run.settings.buffer_size)
            online.observe(batch)
            for target in targets:
                for scales, copied in zip(online.input_scales, target.input_scales, strict=True):
                    copied.load_state_dict(scales.state_dict())
        if online.returns.unit is not None:
            self.unit_keeper.refresh(networks, batch, rewards)
        if self.run.settings.n_atoms:
            self.range_keeper.refresh(networks, batch, rewards.numpy(force=True), discounts.numpy(force=True))

    def state_dict(self) -> Values:
        return {
            "n_batches": self.n_batches,
            "unread": self._unread,
            "range": self.range_keeper.state_dict(),
            "sizes": self.sizes.state_dict(),
            "disasters_are_unavoidable": self.unit_keeper.disasters_are_unavoidable,
        }

    def load_state_dict(self, state: Values) -> None:
        state = self.state_dict() | state  # an older file lacks some
        self.n_batches, self._unread = state["n_batches"], state["unread"]
        self.sizes.load_state_dict(state["sizes"])
        self.unit_keeper.disasters_are_unavoidable = state["disasters_are_unavoidable"]
        self.range_keeper.load_state_dict(state["range"])
