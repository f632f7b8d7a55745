"""Initialises layers from a generator of their own. Torch's global one is shared with every other thread."""

from collections.abc import Callable

import torch as th
from torch.overrides import TorchFunctionMode

_RANDOM_FUNCTIONS = {
    *("uniform_", "normal_", "kaiming_uniform_", "random_", "bernoulli_", "exponential_", "log_normal_", "cauchy_"),
    *("rand", "randn", "randint", "randperm", "normal", "bernoulli", "multinomial", "poisson"),
    *("rand_like", "randn_like", "randint_like"),
}


class DrawingFrom(TorchFunctionMode):
    """A context in which this thread's random tensors follow from `seed`."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._generator = th.Generator().manual_seed(seed)

    def __torch_function__(self, func: Callable, types: object, args: tuple = (), kwargs: dict | None = None) -> object:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") in _RANDOM_FUNCTIONS and kwargs.get("generator") is None:
            like = args[0] if args else kwargs.get("tensor")
            if th.device(kwargs.get("device") or getattr(like, "device", "cpu")).type == "cpu":
                kwargs = kwargs | {"generator": self._generator}
        return func(*args, **kwargs)
