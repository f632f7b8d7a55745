"""The plain way to a loss's gradient, and the clipping and weight decay that every way shares."""

import math
from collections.abc import Iterable

import torch as th
from torch import Tensor


def backpropagate(loss: Tensor, weights: Iterable[Tensor]) -> list[Tensor]:
    """Leave the gradients on the weights, and return them."""
    weights = list(weights)
    for weight in weights:
        weight.grad = None
    loss.backward()
    return [weight.grad for weight in weights if weight.grad is not None]


def clip(gradients: list[Tensor], max_norm: float) -> None:
    """Scale the gradients in place, so that their joint norm is at most `max_norm`."""
    squares = [vector.dot(vector) for vector in map(Tensor.flatten, gradients)]
    factor: Tensor | float
    if squares[0].is_cpu:  # here reading the norm is free, and mostly saves the scaling
        norm = require_finite(math.sqrt(sum(map(Tensor.item, squares))), "gradient")
        if norm <= max_norm:
            return
        factor = max_norm / (norm + 1e-6)
    else:
        factor = (max_norm / (th.stack(squares).sum().sqrt() + 1e-6)).clamp(max=1.0)
    for gradient in gradients:
        gradient.mul_(factor)


def set_rate(optimizers: Iterable[th.optim.Optimizer], rate: float) -> None:
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["lr"] = rate


@th.no_grad()
def decay_weights(optimizer: th.optim.Optimizer, weight_decay: float) -> None:
    """Apart from the gradient (Loshchilov and Hutter 2019), so it suits any optimizer. Frozen weights stay."""
    for group in optimizer.param_groups:
        for weight in group["params"]:
            if weight.grad is not None:
                weight.mul_(1 - group["lr"] * weight_decay)


def require_finite(value: float, name: str) -> float:
    if not math.isfinite(value):
        raise FloatingPointError(f"Training diverged: the {name} is {value}. Lower learning_rate.")
    return value
