"""The layers that read an agent's memory: the scale of a summary, and a gated recurrent core."""

import torch as th
from gymnasium import spaces
from torch import Tensor, nn

from sb3_double.learning.dials import Dials
from sb3_double.learning.memory import Memory, Recalled
from sb3_double.learning.outliers import middle_of
from sb3_double.learning.standardization import InputScale
from sb3_double.networks.extractors import is_picture
from sb3_double.networks.layers import StackedLinear, side_by_side

_RECURRENT_RATE = 0.3
"""Multiplies the recurrent weights, and so their steps under Adam. At the full rate, stored states soon go stale."""
_LONGEST_MEMORY, _NARROWEST_CORE = 100, 64


def summarized_parts(space: spaces.Space) -> dict[str, spaces.Space]:
    """All parts of an observation but its pictures, whose running means would take many times their bytes."""
    parts = space.spaces if isinstance(space, spaces.Dict) else {"": space}
    return {key: part for key, part in parts.items() if not is_picture(part)}


def make_memory(
    kind: str | bool, space: spaces.Space, actions: Dials, n_cores: int, width: int | None
) -> Memory | None:
    """:param width: of the network's dense layers"""
    n_hidden = 0 if kind == "summary" else n_cores * max((width or 0) // 2, _NARROWEST_CORE)
    return Memory(None if kind == "gru" else summarized_parts(space), actions, n_hidden) if kind else None


class SummaryInput(nn.Module):
    def __init__(self, memory: Memory, standardize: bool) -> None:
        super().__init__()
        self.memory, self.standardize, self.size = memory, standardize, memory.read_summary.size
        self.scale = InputScale(th.empty(1, self.size))

    def _features(self, rows: Tensor) -> Tensor:
        return self.memory.on(rows.device).summary_features(rows, self.scale.mean)

    def forward(self, rows: Tensor) -> Tensor:
        features = self._features(rows)
        scaled = self.scale(features) if self.standardize else features.asinh()  # a sum grows without bounds
        return scaled * self.memory.on(rows.device).summary_gains

    def observe(self, rows: Tensor) -> None:
        if self.scale.count == 0:  # the sums need the means
            self.scale.mean.copy_(middle_of(self._features(rows)))
        self.scale.observe(self._features(rows))


class Gru(nn.Module):
    """A gated recurrent unit (Cho et al. 2014) behind one dense layer. Tensors are `[cores, rows, features]`."""

    def __init__(self, n_cores: int, n_inputs: int, width: int) -> None:
        super().__init__()
        self.n_cores, self.width = n_cores, width
        self.embedding = StackedLinear(n_cores, n_inputs, width)
        self.gates = StackedLinear(n_cores, width, 3 * width)
        bound = width**-0.5 / _RECURRENT_RATE
        self.recurrent = nn.Parameter(th.empty(n_cores, width, 3 * width).uniform_(-bound, bound))
        with th.no_grad():  # the units start with memories of all lengths, or no gradient would reach back
            self.gates.bias[:, width : 2 * width, 0] = th.logspace(0, 1, width, _LONGEST_MEMORY).log()

    def _gates(self, inputs: Tensor) -> Tensor:
        return self.gates(nn.functional.layer_norm(self.embedding(inputs), [self.width]).relu()).float()

    def _step(self, gates: Tensor, hidden: Tensor, recurrent: Tensor) -> Tensor:
        sizes = [2 * self.width, self.width]
        (switches, news), (own_switches, own_news) = gates.split(sizes, -1), hidden.bmm(recurrent).split(sizes, -1)
        reset, keep = (switches + own_switches).sigmoid().chunk(2, -1)
        candidate = th.addcmul(news, reset, own_news).tanh()
        return th.addcmul(candidate, keep, hidden - candidate)

    def forward(self, inputs: Tensor, hidden: Tensor) -> Tensor:
        return self._step(self._gates(inputs), hidden, self.recurrent * _RECURRENT_RATE)

    def unroll(self, inputs: Tensor, stored: Tensor, goes_on: Tensor) -> tuple[Tensor, Tensor]:
        """The states before and after each step of several windows. The rows are in the order of `goes_on`.

        :param stored: the states that acting had before each step
        :param goes_on: `[steps, windows]`: 1 where a step follows the one before, and 0 where it starts from `stored`
        """
        shape, goes_on = goes_on.shape, goes_on.unsqueeze(-1)
        all_gates = self._gates(inputs).contiguous().unflatten(1, shape).unbind(1)
        starts = (stored.unflatten(1, shape) * (1 - goes_on)).unbind(1)
        recurrent, before, after = self.recurrent * _RECURRENT_RATE, list[Tensor](), list[Tensor]()
        for gates, start, is_kept in zip(all_gates, starts, goes_on, strict=True):
            before.append(th.addcmul(start, after[-1], is_kept) if after else start)
            after.append(self._step(gates, before[-1], recurrent))
        return th.stack(before, 1).flatten(1, 2), th.stack(after, 1).flatten(1, 2)


class Recall(nn.Module):
    """Reads rows of memory, and adds what they hold to the features that the head gets."""

    def __init__(self, memory: Memory, n_features: int, n_cores: int, standardize: bool) -> None:
        super().__init__()
        self.memory, self.n_cores, self.n_hidden = memory, n_cores, memory.n_hidden // n_cores
        self.summary = SummaryInput(memory, standardize) if memory.has_summary else None
        self.core = Gru(n_cores, n_features + memory.read_action.size, self.n_hidden) if self.n_hidden else None
        self.n_summarized = self.summary.size if self.summary else 0

    def forward(self, memories: Tensor) -> Recalled:
        summary = self.summary(memories) if self.summary else None
        return Recalled(summary, *self._for_core(memories)) if self.core else Recalled(summary)

    def _for_core(self, memories: Tensor) -> tuple[Tensor, Tensor]:
        memory = self.memory.on(memories.device)
        return memory.last_action(memories), memories[:, memory.hidden].unflatten(1, (self.n_cores, -1)).transpose(0, 1)

    def join(self, features: Tensor, recalled: Recalled, n_minibatches: int) -> tuple[Tensor, Tensor | None]:
        """The head's inputs, and any cores' new state."""
        parts, state = [features] if recalled.summary is None else [features, recalled.summary[None]], None
        if self.core and recalled.last_action is not None:
            inputs = side_by_side([features, recalled.last_action[None]], self.n_cores, n_minibatches)
            parts.append(state := self.core(inputs, recalled.hidden))
        return side_by_side(parts, max(map(len, parts)), n_minibatches), state

    def unroll(self, features: Tensor, memories: Tensor, goes_on: Tensor) -> tuple[Tensor, Tensor]:
        assert self.core
        last_action, stored = self._for_core(memories)
        return self.core.unroll(side_by_side([features, last_action[None]], self.n_cores, 1), stored, goes_on)
