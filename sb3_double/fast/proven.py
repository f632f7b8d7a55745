"""Replays a recording only while it is sure to give the plain answer."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch as th
from torch import Tensor, nn
from torch.utils._pytree import PyTree, tree_leaves

from sb3_double.fast.callouts import Callouts
from sb3_double.fast.cuda_graph import CudaGraph, may_capture
from sb3_double.fast.recording import CompiledRecording, Recording
from sb3_double.fast.watch import Watch

_MOST_RECORDINGS = 8
# In calls. A network that keeps changing runs plainly, until the recordings made for it have been paid off.
_COST_OF_RECORDING, _MOST_DEBT = 100, 800
_TRIALS = 3

Input = np.ndarray | Tensor
AnyRecording = Recording | CompiledRecording | CudaGraph


class Proven:
    """Calls a function of tensors through a recording, or returns None if the caller must take the plain path.

    The inputs are NumPy arrays, or tensors on CUDA. The next call overwrites the tensors returned.

    :param module: holds all that the function depends on
    :param is_recordable: asked again whenever the module has changed
    :param differentiated: gives the weights whose gradient the function takes, by name
    :param compiled: turn each recording into C++
    :param callouts: has the extractors that are called and not recorded, as `is_recordable` has left them
    """

    def __init__(
        self,
        function: Callable[..., PyTree],
        module: nn.Module,
        is_recordable: Callable[[], bool] = lambda: True,
        differentiated: Callable[[], dict[str, nn.Parameter]] = dict,
        compiled: bool = False,
        callouts: Callouts | None = None,
    ) -> None:
        self._function, self._module, self._is_recordable = function, module, is_recordable
        self._differentiated, self._compiled, self._callouts = differentiated, compiled, callouts or Callouts()
        self._watch: Watch | None = None
        self._is_possible, self._has_failed, self._debt, self._n_declined = False, False, 0, 0
        self.recordings: dict[tuple[object, ...], AnyRecording] = {}

    def __call__(self, *inputs: Any) -> PyTree:
        if self._has_failed:
            return None
        try:
            recording = self._recording_for(inputs)
        except Exception as error:  # whatever it is, the plain path either works or raises it again
            self._has_failed = True
            warnings.warn(f"sb3_double goes on without its fast path: {error!r}", stacklevel=2)
            return None
        # Also on the first call, so that a resumed run rounds exactly as one that never stopped.
        return recording and recording.run(inputs)

    def _recording_for(self, inputs: Sequence[Input]) -> AnyRecording | None:
        self._debt -= self._debt > 0
        if self._watch and not self._is_possible:  # the plain path is always right, so there is no hurry to look
            self._n_declined += 1
            if self._n_declined % _COST_OF_RECORDING:
                return None
        if self._watch is None or not self._watch.is_unchanged:
            is_recordable = self._is_recordable()
            self._watch = Watch(self._module, [*self._differentiated().values()], self._callouts.extractors)
            self._is_possible, self.recordings = is_recordable and not self._watch.has_users_code, {}
        if not self._is_possible or self._watch.is_intercepted:
            return None
        key = tuple([(array.shape, array.dtype) for array in inputs])
        if (recording := self.recordings.get(key)) or self._debt > _MOST_DEBT:
            return recording
        if isinstance(inputs[0], Tensor) and not may_capture():
            return None
        if len(self.recordings) == _MOST_RECORDINGS:
            self.recordings.clear()
        self._debt += _COST_OF_RECORDING
        with self._watch.refusing_changes(), self._callouts.rehearsing():
            recording = self._record(inputs)
        return self.recordings.setdefault(key, recording)

    def _record(self, inputs: Sequence[Any]) -> AnyRecording:
        recording: AnyRecording
        if isinstance(inputs[0], Tensor):
            recording = CudaGraph(self._function, inputs)
        elif self._compiled:
            recording = CompiledRecording(self._function, inputs, [*self._module.parameters(), *self._module.buffers()])
        else:
            recording = Recording(self._function, inputs)
        # Rounding can break a tie between actions either way. A tie is in one trial's rows, and a fault in all.
        for trial in range(_TRIALS):
            others: list[Any] = [_varied(array, trial) for array in inputs]
            replayed, plain = recording.run(others), self._function(*map(th.as_tensor, others))
            if all(map(_agree, tree_leaves(replayed), tree_leaves(plain))):
                return recording
        raise ArithmeticError("its result differs from the plain one")


def _varied(array: Input, trial: int) -> Input:
    """Other values than were recorded, but still valid ones."""
    if isinstance(array, Tensor):
        return th.empty_like(array).copy_(th.as_tensor(_varied(array.numpy(force=True), trial)))
    if len(array) >= _TRIALS:
        return np.resize(array[trial::_TRIALS], array.shape)
    return (array[..., ::-1] if array.dtype.kind == "f" else array[::-1]).copy()


def _agree(replayed: Tensor, plain: Tensor) -> bool:
    size = plain.abs().max().item()
    return not np.isfinite(size) or bool((replayed - plain).abs().max() <= 1e-3 * size + 1e-6)
