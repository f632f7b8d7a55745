"""Records the arithmetic of a function once and repeats it on fixed memory: CUDA graphs' idea, for the CPU.

A small network spends its time in Python, autograd and allocation, not in arithmetic. A recording has none of
those left. It is valid only for a function that does the same operations whatever its inputs hold.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch as th
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode
from torch.utils._pytree import PyTree, tree_map_only

from sb3_double.fast.kernels import kernels_for
from sb3_double.fast.operations import Operation, memory, needed, reusing_memory
from sb3_double.fast.patches import by_patches

_LAYER_NORM = {th.ops.aten.native_layer_norm.default: 0, th.ops.aten.native_layer_norm_backward.default: 1}
"""Where each has the layer's input among its arguments."""
_NOT_REPEATABLE = {th.Tag.data_dependent_output, th.Tag.dynamic_output_shape, th.Tag.nondeterministic_seeded}


def _picks_by_number(op: Operation) -> bool:
    """Unlike picking by a mask, this always gives the same shape."""
    return op.name == "index" and all(index is None or index.dtype == th.int64 for index in op.args[1])


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.operations: list[Operation] = []

    def __torch_dispatch__(self, func: OpOverload, types: object, args: PyTree = (), kwargs: PyTree = None) -> PyTree:
        result = func(*args, **(kwargs or {}))
        if func is th.ops.aten.convolution.default:
            result = result.contiguous()  # a replay writes any order as cheaply, and this one flattens for free
        if func in _LAYER_NORM:  # and in its input's order, no later operation has to transpose it
            result = th.empty_like(args[_LAYER_NORM[func]]).copy_(result[0]), *result[1:]
        self.operations.append(Operation(func, *tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}, result))))
        return result


def add_to_recording(operation: Operation) -> None:
    """If one is being made. This is for work that is none of torch's operators."""
    if isinstance(recorder := _get_current_dispatch_mode(), _Recorder):
        recorder.operations.append(operation)


def record(function: Callable[..., PyTree], inputs: Sequence[Tensor]) -> tuple[PyTree, list[Operation]]:
    """The function's outputs and its operations, if those can be repeated."""
    with _Recorder() as recorder:
        outputs = function(*inputs)
    for op in recorder.operations:
        if _NOT_REPEATABLE.intersection(getattr(op.func, "tags", ())) and not _picks_by_number(op):
            raise ValueError(f"{op.name} is random, or reads values in Python")
    return outputs, recorder.operations


class Recording:
    def __init__(self, function: Callable[..., PyTree], inputs: Sequence[np.ndarray]) -> None:
        self._inputs = [np.array(array, order="C") for array in inputs]
        self._outputs, recorded = record(function, [*map(th.from_numpy, self._inputs)])
        operations = [*by_patches(needed(recorded, self._outputs))]
        self._kernels = [kernel for op in reusing_memory(operations, self._outputs) for kernel in kernels_for(op)]

    def run(self, inputs: Sequence[np.ndarray]) -> PyTree:
        for fixed, array in zip(self._inputs, inputs, strict=True):
            fixed[...] = array
        for kernel in self._kernels:
            kernel()
        return self._outputs


class CompiledRecording:
    """The same operations as C++. `torch.compile` would spend longer on checking its inputs than on the arithmetic."""

    def __init__(self, function: Callable[..., PyTree], inputs: Sequence[np.ndarray], weights: list[Tensor]) -> None:
        from torch._inductor import compile as compile_graph
        from torch.fx.experimental.proxy_tensor import make_fx

        self._inputs = [np.array(array, order="C") for array in inputs]
        tensors = [*map(th.from_numpy, self._inputs)]
        self._outputs = function(*tensors)
        self._results = [*memory(self._outputs).values()]  # any other output is a view of one of these
        # As arguments, the weights cannot be folded into constants.
        graph = make_fx(lambda *_: [*memory(function(*tensors)).values()])(*weights, *tensors)
        for node in graph.graph.nodes:
            node.meta.clear()  # the compiler refuses the tracer's stand-ins for the tensors
        self._arguments = [tensor.detach() for tensor in (*weights, *tensors)]
        self._compiled = compile_graph(graph, [*self._arguments], {"cpp_wrapper": True})

    def run(self, inputs: Sequence[np.ndarray]) -> PyTree:
        for fixed, array in zip(self._inputs, inputs, strict=True):
            fixed[...] = array
        th._foreach_copy_(self._results, self._compiled(*self._arguments))
        return self._outputs
