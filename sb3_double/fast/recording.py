"""Records the arithmetic of a function once and repeats it on fixed memory: CUDA graphs' idea, for the CPU.

A small network spends its time in Python, autograd and allocation, not in arithmetic. A recording has none of
those left. It is valid only for a function that does the same operations whatever its inputs hold.
"""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import torch as th
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from sb3_double.fast.kernels import kernels_for
from sb3_double.fast.operations import Operation, needed, reusing_memory
from sb3_double.fast.patches import by_patches

_MOST_RECORDINGS = 4
_GRADIENT_FLAGS = attrgetter("requires_grad", "_backward_hooks")


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.operations: list[Operation] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is th.ops.aten.convolution.default:
            result = result.contiguous()  # a replay writes any order as cheaply, and this one flattens for free
        self.operations.append(Operation(func, *tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}, result))))
        return result


class _Recording:
    def __init__(self, function: Callable[..., Any], inputs: Sequence[np.ndarray]) -> None:
        self._inputs = [np.array(array, order="C") for array in inputs]
        with _Recorder() as recorder:
            self._outputs = function(*map(th.from_numpy, self._inputs))
        self.is_valid = all(op.name != "_local_scalar_dense" for op in recorder.operations)
        """Not if the function read a value in Python, and so may branch on it."""
        operations = [*by_patches(needed(recorder.operations, self._outputs))]
        self._kernels = [kernel for op in reusing_memory(operations, self._outputs) for kernel in kernels_for(op)]

    def run(self, inputs: Sequence[np.ndarray]) -> Any:
        for fixed, array in zip(self._inputs, inputs, strict=True):
            fixed[...] = array
        for kernel in self._kernels:
            kernel()
        return self._outputs


class _CompiledRecording:
    """The same operations as C++. `torch.compile` would spend longer on checking its inputs than on the arithmetic."""

    is_valid = True

    def __init__(self, function: Callable[..., Any], inputs: Sequence[np.ndarray], weights: list[Tensor]) -> None:
        from torch._inductor import compile as compile_graph
        from torch.fx.experimental.proxy_tensor import make_fx

        self._inputs = [np.array(array, order="C") for array in inputs]
        tensors = [*map(th.from_numpy, self._inputs)]
        self._outputs = function(*tensors)
        self._results = _without_aliases(self._outputs)
        # As arguments, the weights cannot be folded into constants.
        graph = make_fx(lambda *_: _without_aliases(function(*tensors)))(*weights, *tensors)
        for node in graph.graph.nodes:
            node.meta.clear()  # the compiler refuses the tracer's stand-ins for the tensors
        self._arguments = [tensor.detach() for tensor in (*weights, *tensors)]
        self._compiled = compile_graph(graph, [*self._arguments], {"cpp_wrapper": True})

    def run(self, inputs: Sequence[np.ndarray]) -> Any:
        for fixed, array in zip(self._inputs, inputs, strict=True):
            fixed[...] = array
        th._foreach_copy_(self._results, self._compiled(*self._arguments))
        return self._outputs


def _without_aliases(outputs: Any) -> list[Tensor]:
    """The first tensor on each piece of memory. Any later one must be a view of it."""
    firsts: dict[int, Tensor] = {}
    for tensor in tree_leaves(outputs):
        firsts.setdefault(tensor.untyped_storage().data_ptr(), tensor)
    return list(firsts.values())


class Recorded:
    """Calls a function of tensors with NumPy arrays. The next call overwrites the tensors returned.

    It records again when an input's shape, or a weight's memory or `requires_grad`, changes, and it runs the
    function itself while `module`, which holds all the weights, has a hook.

    :param differentiated: the weights whose gradient the function takes
    :param compiled: turn each recording into C++
    """

    def __init__(
        self,
        function: Callable[..., Any],
        module: nn.Module,
        differentiated: Sequence[Tensor] = (),
        compiled: bool = False,
    ) -> None:
        self._function, self._module, self._differentiated, self._compiled = function, module, differentiated, compiled
        self._weights = [*module.parameters(), *module.buffers()]
        self._hooks = [
            getattr(part, name)
            for part in module.modules()
            for name in ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
        ]
        self._weights_state: list[Any] = []
        self._has_tensor_hooks = False
        self._recordings: dict[tuple[Any, ...], _Recording | _CompiledRecording] = {}

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        # A copy of a recording would no longer share the weights.
        return Recorded, (self._function, self._module, self._differentiated, self._compiled)

    def __call__(self, *inputs: np.ndarray) -> Any:
        state = [*map(Tensor.data_ptr, self._weights), *map(_GRADIENT_FLAGS, self._differentiated)]
        if state != self._weights_state or len(self._recordings) > _MOST_RECORDINGS:
            self._weights_state, self._recordings = state, {}
            self._has_tensor_hooks = any(weight._backward_hooks is not None for weight in self._differentiated)
        if not self._has_tensor_hooks and not any(self._hooks):
            key = tuple([(array.shape, array.dtype) for array in inputs])
            recording = self._recordings.get(key) or self._recordings.setdefault(key, self._record(inputs))
            if recording.is_valid:
                # Also on the first call, so that a resumed run rounds exactly as one that never stopped.
                return recording.run(inputs)
        return self._function(*map(th.from_numpy, inputs))

    def _record(self, inputs: Sequence[np.ndarray]) -> _Recording | _CompiledRecording:
        if self._compiled:
            return _CompiledRecording(self._function, inputs, self._weights)
        return _Recording(self._function, inputs)
