"""Notices whatever could make a network compute something else than when it was recorded."""

import contextlib
from collections.abc import Iterator, Mapping
from operator import attrgetter, getitem, is_

import torch as th
from torch import Tensor, nn

from sb3_double.learning.recordable import is_recordable

_MODULE_HOOKS = [name for name in vars(nn.Module()) if name.endswith("_hooks") and "state_dict" not in name]
"""Found and not listed, so that a kind of hook that a later torch adds is not passed over."""
_INERT = vars(nn.Module()).keys() - {*_MODULE_HOOKS}
"""Every module's bookkeeping, which no plain layer's pass depends on, or which is watched entry by entry."""
_TENSOR_HOOKS = attrgetter("_backward_hooks", "_post_accumulate_grad_hooks")
_GRADIENT_FLAGS = attrgetter("requires_grad", "_backward_hooks", "_post_accumulate_grad_hooks")
_FORWARD = attrgetter("forward")
_TRUSTED_CODE = "torch.", "sb3_double.", "stable_baselines3."


def _is_patched(module: nn.Module) -> bool:
    has_own_method = any(callable(value) and hasattr(type(module), name) for name, value in vars(module).items())
    return has_own_method or not (is_recordable(module) or type(module).forward.__module__.startswith(_TRUSTED_CODE))


class Watch:
    """A snapshot of a module's layers, their attributes and their tensors' memory. A look takes microseconds.

    :param differentiated: the weights whose gradient is taken
    :param unwatched: layers that run as they are written
    """

    def __init__(self, root: nn.Module, differentiated: list[Tensor], unwatched: list[nn.Module]) -> None:
        modules = [module for _, module in root.named_modules(memo={*unwatched})]
        called = [module for module in modules if type(module) is not nn.ModuleList]
        tables: list[Mapping[str, object]] = [*map(vars, called), *(module._modules for module in modules)]
        tables += [table for module in called for table in (module._parameters, module._buffers)]
        tables += [vars(type(module)) for module in called if is_recordable(module)]  # a class may hold a coefficient
        self._tables = [table for table in tables if table]
        entries = [(table, key, value) for table in self._tables for key, value in table.items() if key not in _INERT]
        self._owners, self._keys, self._values = zip(*entries, strict=True)
        self._tensors = [value for value in self._values if isinstance(value, Tensor)]
        self._classes, self._differentiated = list({*map(type, modules)}), differentiated
        self._hooks = [getattr(module, name) for module in called for name in _MODULE_HOOKS]
        self._hooks += [getattr(nn.modules.module, f"_global{name}") for name in _MODULE_HOOKS]
        self._hooks += [hooks for weight in differentiated for hooks in _TENSOR_HOOKS(weight) if hooks is not None]
        self._snapshot = self._look()
        self.has_users_code = any(map(_is_patched, modules))

    def _look(self) -> list[object]:
        return [
            *map(len, self._tables),
            *map(Tensor.data_ptr, self._tensors),
            *map(_FORWARD, self._classes),
            *map(_GRADIENT_FLAGS, self._differentiated),
        ]

    @property
    def is_unchanged(self) -> bool:
        try:
            has_same_entries = all(map(is_, map(getitem, self._owners, self._keys), self._values))
            return has_same_entries and self._look() == self._snapshot
        except KeyError:
            return False

    @contextlib.contextmanager
    def refusing_changes(self) -> Iterator[None]:
        """Undoes what a call does to the module, and raises: a recording would not keep such state up."""
        before = [(tensor, tensor.clone()) for tensor in self._tensors if not isinstance(tensor, nn.Parameter)]
        try:
            yield
        finally:
            is_same = self.is_unchanged and all(th.equal(tensor, value) for tensor, value in before)
            if not is_same:
                for tensor, value in before:
                    tensor.detach().copy_(value)
                for owner, key, value in zip(self._owners, self._keys, self._values, strict=True):
                    if isinstance(owner, dict):
                        owner[key] = value
                raise ValueError("a recordable module keeps state from call to call")

    @property
    def is_intercepted(self) -> bool:
        """Whether a hook or a context wants to see, or change, each call."""
        in_mode = th._C._len_torch_function_stack() or th._C._len_torch_dispatch_stack()
        in_autocast = th.is_autocast_enabled("cpu") or th.is_autocast_enabled("cuda")
        return bool(in_mode) or any(self._hooks) or in_autocast or th.is_anomaly_enabled()
