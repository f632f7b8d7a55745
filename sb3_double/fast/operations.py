"""The list of operations in a recording: which of them are needed, and where they keep their results."""

from collections import defaultdict
from collections.abc import Callable
from inspect import isfunction
from typing import Any, NamedTuple

import numpy as np
import torch as th
from torch import Tensor
from torch.utils._pytree import PyTree, tree_leaves, tree_map_only

Kernel = Callable[[], object]
Array = np.ndarray


class Operation(NamedTuple):
    func: Any
    """One of torch's operators, or a function that makes kernels from the result's and the arguments' arrays"""
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any

    @property
    def name(self) -> str:
        return getattr(self.func, "overloadpacket", self.func).__name__

    @property
    def mutates(self) -> bool:
        return self.name.endswith("_")


def memory(values: PyTree) -> dict[int, Tensor]:
    """The first tensor on each piece of memory, by that memory's address."""
    firsts: dict[int, Tensor] = {}
    for leaf in tree_leaves(values):
        if isinstance(leaf, Tensor):
            firsts.setdefault(leaf.untyped_storage().data_ptr(), leaf)
    return firsts


def needed(operations: list[Operation], outputs: PyTree) -> list[Operation]:
    """Drop views, which already point at the right memory, constants, and what no output depends on."""
    mutated = memory([op.args[0] for op in operations if op.mutates]).keys()
    kept, wanted = [], set(memory(outputs))
    for op in reversed(operations):
        reads, writes = memory((op.args, op.kwargs)).keys(), memory(op.result).keys()
        is_view = th.Tag.inplace_view in getattr(op.func, "tags", ()) or (writes <= reads and not op.mutates)
        is_constant = op.name in ("arange", "zeros", "new_zeros", "zeros_like", "ones_like") and not writes & mutated
        if (writes & wanted and not is_view and not is_constant) or isfunction(op.func):  # which may have effects
            kept.append(op)
            wanted |= reads
    return kept[::-1]


def reusing_memory(operations: list[Operation], outputs: PyTree) -> list[Operation]:
    """Move each passing result onto memory that was last needed a moment ago, and so is still in the cache."""
    last_use = {address: index for index, op in enumerate(operations) for address in memory(op)}
    lasting = memory(outputs)
    homes: dict[int, th.UntypedStorage] = {}
    vacant: defaultdict[int, list[th.UntypedStorage]] = defaultdict(list)

    def at_home(tensor: Tensor) -> Tensor:
        home = homes.get(tensor.untyped_storage().data_ptr(), tensor.untyped_storage())
        return tensor.new_empty(0).set_(home, tensor.storage_offset(), tensor.shape, tensor.stride())

    moved = []
    for index, op in enumerate(operations):
        for address, tensor in memory(op.result).items():
            # Indices stay where they are, because an operation is tried on what its arguments hold now.
            if not op.mutates and address not in lasting and tensor.is_floating_point():
                own = tensor.untyped_storage()
                homes[address] = vacant[own.nbytes()].pop() if vacant[own.nbytes()] else own
        moved.append(tree_map_only(Tensor, at_home, op))
        for address in memory(op):
            if address in homes and last_use[address] == index:
                vacant[homes[address].nbytes()].append(homes[address])
    return moved
