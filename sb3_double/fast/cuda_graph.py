"""A recording for CUDA. Launching a small network's kernels one by one takes longer than running them."""

import contextlib
import gc
from collections.abc import Callable, Iterator, Sequence

import torch as th
from torch import Tensor
from torch.utils._pytree import PyTree

from sb3_double.fast.recording import record


@contextlib.contextmanager
def _keeping_garbage() -> Iterator[None]:
    """Freeing another model's graph in the middle of a capture would break it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class CudaGraph:
    def __init__(self, function: Callable[..., PyTree], inputs: Sequence[Tensor]) -> None:
        self._inputs = [tensor.clone() for tensor in inputs]
        self._graph, device = th.cuda.CUDAGraph(), inputs[0].device
        stream = th.cuda.Stream(device)  # the default one cannot be captured
        stream.wait_stream(th.cuda.current_stream(device))
        with th.cuda.stream(stream):
            # This refuses what cannot be repeated, and lets CUDA's libraries set themselves up before the capture.
            record(function, self._inputs)
            with _keeping_garbage(), th.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
                self._outputs = function(*self._inputs)

    def run(self, inputs: Sequence[Tensor]) -> PyTree:
        th._foreach_copy_(self._inputs, list(inputs))
        self._graph.replay()
        return self._outputs
