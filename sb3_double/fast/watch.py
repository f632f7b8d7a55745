"""Notices whatever could make a network compute something else than when it was recorded."""

from itertools import chain
from operator import attrgetter
from typing import Any

import torch as th
from torch import Tensor, nn

_MODULE_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
_TENSOR_HOOKS = attrgetter("_backward_hooks", "_post_accumulate_grad_hooks")
_REQUIRES_GRAD, _FORWARD = attrgetter("requires_grad"), attrgetter("forward")
_TRUSTED_CODE = "torch.", "sb3_double.", "stable_baselines3."


def _is_patched(module: nn.Module) -> bool:
    has_own_method = any(callable(value) and hasattr(type(module), name) for name, value in vars(module).items())
    return has_own_method or not type(module).forward.__module__.startswith(_TRUSTED_CODE)


class Watch:
    """A snapshot of a module's layers, their attributes and their tensors' memory. A look takes microseconds.

    :param differentiated: the weights whose gradient is taken
    """

    def __init__(self, root: nn.Module, differentiated: list[Tensor]) -> None:
        modules = list(root.modules())
        self._attributes = [table.values() for module in modules for table in (vars(module), module._modules)]
        self._tensor_tables = [
            table.values() for module in modules for table in (module._parameters, module._buffers) if table
        ]
        self._tensors = [tensor for tensor in chain(*self._tensor_tables) if tensor is not None]
        self._classes, self._differentiated = list({*map(type, modules)}), differentiated
        self._hooks = [getattr(module, name) for module in modules for name in _MODULE_HOOKS]
        self._hooks += [getattr(nn.modules.module, f"_global{name}") for name in _MODULE_HOOKS]
        self._snapshot = self._look()
        self.has_users_code = any(map(_is_patched, modules)) or any(chain(*map(_TENSOR_HOOKS, differentiated)))

    def _look(self) -> list[Any]:
        return [
            *chain(*self._attributes),
            *map(id, chain(*self._tensor_tables)),
            *map(Tensor.data_ptr, self._tensors),
            *map(_FORWARD, self._classes),
            *map(_REQUIRES_GRAD, self._differentiated),
            *map(any, map(_TENSOR_HOOKS, self._differentiated)),
        ]

    @property
    def is_unchanged(self) -> bool:
        try:
            return self._look() == self._snapshot
        except (RuntimeError, ValueError):  # one array took another's place
            return False

    @property
    def is_intercepted(self) -> bool:
        """Whether a hook or a context wants to see, or change, each call."""
        in_mode = th._C._len_torch_function_stack() or th._C._len_torch_dispatch_stack()
        return bool(in_mode) or any(self._hooks) or th.is_autocast_enabled("cpu") or th.is_anomaly_enabled()
