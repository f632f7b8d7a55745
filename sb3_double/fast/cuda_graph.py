"""A recording for CUDA. Launching a small network's kernels one by one takes longer than running them."""

import contextlib
import gc
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence

import torch as th
from torch import Tensor
from torch.utils._pytree import PyTree

from sb3_double.fast.recording import record

_WARM_UPS = 3  # as torch advises
_ONE_AT_A_TIME = threading.RLock()
_THREADS_ON_CUDA: weakref.WeakSet[threading.Thread] = weakref.WeakSet()


@contextlib.contextmanager
def using_cuda() -> Iterator[None]:
    """Waits for the end of any agent's capture. From now on, no other thread starts one while this thread lives."""
    with _ONE_AT_A_TIME:
        _THREADS_ON_CUDA.add(threading.current_thread())
        yield


def may_capture() -> bool:
    """torch allows one capture in a process, and no CUDA work on other threads meanwhile.

    We cannot see what a thread does. Daemons, such as those of loggers and notebooks, count once they use an agent.
    """
    others = set(threading.enumerate()) - {threading.current_thread()}
    return all(thread.daemon and thread not in _THREADS_ON_CUDA for thread in others)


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
            record(function, self._inputs)  # which refuses what cannot be repeated
            # CUDA's libraries set themselves up for each layout, and `record` changes layouts. So these run plainly.
            for _ in range(_WARM_UPS):
                function(*self._inputs)
            with _keeping_garbage(), th.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
                self._outputs = function(*self._inputs)

    def run(self, inputs: Sequence[Tensor]) -> PyTree:
        th._foreach_copy_(self._inputs, list(inputs))
        self._graph.replay()
        return self._outputs
