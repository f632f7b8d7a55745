"""Layers that hold one slice of weights per estimator. Inputs and outputs are `[slices, rows, features]`."""

import copy
from collections.abc import Callable

import torch as th
from torch import Tensor, nn


class StackedLinear(nn.Module):
    """Several linear layers in one batched product, with optional factorised noise (Fortunato et al. 2018).

    :param n_biases: fewer biases than outputs are repeated along the outputs
    :param sigma: the noise's initial scale σ₀, or None for a plain layer
    :param noise_start: where this layer's share begins in the network's noise vector
    """

    def __init__(
        self,
        slices: int,
        n_in: int,
        n_out: int,
        n_biases: int | None = None,
        sigma: float | None = None,
        noise_start: int = 0,
    ) -> None:
        super().__init__()
        n_biases = n_biases or n_out
        self.slices, self.n_in, self.n_out = slices, n_in, n_out
        self.repeat_bias = n_biases not in (1, n_out)
        self.noise_start, self.noise_end = noise_start, noise_start + (0 if sigma is None else n_in + n_out)
        # nn.Linear's distribution. Torch's initialisers would read a wrong fan-in from three axes.
        bound = n_in**-0.5
        self.weight = nn.Parameter(th.empty(slices, n_out, n_in).uniform_(-bound, bound))
        self.bias = nn.Parameter(th.empty(slices, n_biases, 1).uniform_(-bound, bound))
        if sigma is not None:
            self.weight_sigma = nn.Parameter(th.full_like(self.weight, sigma * bound))
            self.bias_sigma = nn.Parameter(th.full_like(self.bias, sigma * bound))

    def forward(self, x: Tensor, noise: Tensor | None = None) -> Tensor:
        y = self._affine(x, self.weight, self.bias)
        if noise is None:
            return y
        noise_in, noise_out = noise[: self.slices, :, self.noise_start : self.noise_end].split(
            [self.n_in, self.n_out], -1
        )
        # Scaling inputs and outputs equals perturbing the weights, and lets each row have its own noise.
        return y + self._affine(x * noise_in, self.weight_sigma, self.bias_sigma) * noise_out

    def _affine(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        if self.repeat_bias:
            bias = bias.tile(self.n_out // bias.shape[1], 1)
        return th.baddbmm(bias, weight, x.mT).mT  # with the weights on the left, BLAS need not repack them

    def extra_repr(self) -> str:
        return f"{self.slices} x ({self.n_in} -> {self.n_out})"


class PerSlice(nn.ModuleList):
    """An activation with weights of its own, such as PReLU, which estimators must not share by accident."""

    def forward(self, x: Tensor) -> Tensor:
        return th.stack([module(rows) for module, rows in zip(self, x, strict=True)])


def stacked_activation(make: Callable[[], nn.Module], slices: int) -> nn.Module:
    activation = make()
    return PerSlice(copy.deepcopy(make()) for _ in range(slices)) if activation.state_dict() else activation


@th.no_grad()
def copy_first_slice(layers: nn.Module) -> None:
    for module in layers.modules():
        for stacked in module.parameters(recurse=False):
            if stacked.dim() >= 3:  # an activation's own weights are not stacked, and start alike
                stacked[1:] = stacked[0]


def for_each_slice(x: Tensor, slices: int, n_minibatches: int) -> Tensor:
    """From rows that all slices share, give each its own minibatch, or all of them the only one."""
    if x.shape[0] == slices:
        return x
    return x.expand(slices, -1, -1) if n_minibatches == 1 else x.view(n_minibatches, -1, x.shape[-1])


def side_by_side(parts: list[Tensor], slices: int, n_minibatches: int) -> Tensor:
    return th.cat([for_each_slice(part, slices, n_minibatches) for part in parts], -1)


def in_bfloat16(x: Tensor) -> bool:
    """Whether products with this tensor are being cast down."""
    device = "cpu" if x.is_cpu else x.device.type
    return th.amp.is_autocast_available(device) and th.is_autocast_enabled(device)
