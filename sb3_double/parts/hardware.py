"""Fits the device and torch's threads to a network, and says when `compile` or `precision` cannot deliver."""

import contextlib
import math
import os
import shutil
import sys
import warnings
from collections.abc import Iterator

import torch as th
from gymnasium import spaces
from torch import nn

# Below this size of layer, casting costs more than bfloat16 saves.
_SMALLEST_BFLOAT16_LAYER = 500_000
_MOST_FOR_ONE_CORE = 2**24
"""Multiplications in a pass. Up to here, one core ends an update before a GPU or further threads could help."""
_AS_THEY_ARE = contextlib.nullcontext()


class Workload:
    """Roughly the multiplications that a network needs."""

    def __init__(self, network: nn.Module, space: spaces.Space) -> None:
        shapes = [part.shape or () for part in (space.values() if isinstance(space, spaces.Dict) else [space])]
        n_places = float(max(math.prod(shape) // (min(shape) if len(shape) > 1 else 1) for shape in shapes))
        self._per_row = 0.0
        for layer in network.modules():
            is_convolution = isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Conv3d)
            n_places /= math.prod(layer.stride) if is_convolution else 1  # type: ignore[arg-type]
            n_weights = sum(weight.numel() for weight in layer.parameters(recurse=False))
            self._per_row += n_weights * (max(n_places, 1) if is_convolution else 1)

    def suits_one_core(self, n_rows: int) -> bool:
        return self._per_row * n_rows <= _MOST_FOR_ONE_CORE

    def threads_for(self, n_rows: int) -> contextlib.AbstractContextManager[None]:
        """Threads wait for each other after every operation, which on a busy machine takes milliseconds."""
        return _one_thread() if th.get_num_threads() > 1 and self.suits_one_core(n_rows) else _AS_THEY_ARE


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    n_threads = th.get_num_threads()
    th.set_num_threads(1)
    try:
        yield
    finally:
        th.set_num_threads(n_threads)


def leave_a_core_free() -> None:
    """For a thread that works during the updates. All of torch's threads would wait for the one that it displaces."""
    n_cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    th.set_num_threads(max(min(th.get_num_threads(), n_cores - 1), 1))


def require_compiler(device: th.device) -> None:
    compiler = os.environ.get("CXX") or {"win32": "cl", "darwin": "clang++"}.get(sys.platform, "g++")
    if device.type == "cpu" and shutil.which(compiler) is None:
        raise RuntimeError(
            f"compile=True needs a C++ compiler, and {compiler!r} was not found. "
            "Install one, name it in the CXX environment variable, or pass compile=False."
        )


def _has_large_layer(network: nn.Module) -> bool:
    return any(parameter.numel() >= _SMALLEST_BFLOAT16_LAYER for parameter in network.parameters())


def gains_by_bfloat16(network: nn.Module, device: th.device) -> bool:
    """Only x86 CPUs count. CUDA would lose its graph, and on ARM the speed depends on how torch was built."""
    if device.type != "cpu" or not _has_large_layer(network):
        return False
    if hasattr(th.cpu, "get_capabilities"):  # from torch 2.11 on
        return bool(th.cpu.get_capabilities().get("avx512_bf16"))
    return th.cpu._is_avx512_bf16_supported()  # noqa: SLF001


def warn_if_bfloat16_is_slower(network: nn.Module, device: th.device) -> None:
    if device.type == "cuda":
        is_native = th.cuda.is_bf16_supported(including_emulation=False)
    elif not hasattr(th.cpu, "get_capabilities"):  # torch can tell only from 2.11 on
        is_native = True
    else:
        is_native = any(th.cpu.get_capabilities().get(flag) for flag in ("avx512_bf16", "amx_bf16", "bf16"))
    if not is_native:
        reason = f"this {device.type} device has no bfloat16 instructions"
    elif not _has_large_layer(network):
        reason = "the network is too small to gain from it"
    else:
        return
    warnings.warn(f"precision='bfloat16' will be slower than 'float32': {reason}.", stacklevel=2)
