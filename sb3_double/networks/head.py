"""The estimators' layers after the features extractor."""

from collections.abc import Callable, Sequence

import numpy as np
import torch as th
from torch import Tensor, nn

from sb3_double.networks.layers import StackedLinear, for_each_slice, in_bfloat16, stacked_activation

HiddenLayer = tuple[int, Callable[[], nn.Module]]

_NARROWEST_NORMALIZED = 3  # of fewer units, normalising would leave a sign at most
_N_COSINES = 64


def last_width(n_inputs: int, hidden: Sequence[HiddenLayer], dueling: str | bool) -> int:
    return hidden[-1][0] * (2 if dueling else 1) if hidden else n_inputs


class Levels(nn.Module):
    """Multiplies each row's features by an embedding of each level. Without drawn levels, they are evenly spaced."""

    middles: Tensor
    frequencies: Tensor

    def __init__(self, slices: int, n_levels: int, width: int) -> None:
        super().__init__()
        self.register_buffer("middles", (th.arange(n_levels) + 0.5) / n_levels, persistent=False)
        self.register_buffer("frequencies", th.arange(_N_COSINES) * th.pi, persistent=False)
        self.embedding = StackedLinear(slices, _N_COSINES, width)

    def forward(self, x: Tensor, levels: Tensor | None) -> Tensor:
        cosines = ((self.middles if levels is None else levels)[:, None] * self.frequencies).cos()
        factors = self.embedding(cosines.expand(len(x), -1, -1)).relu()
        return (x.unsqueeze(2) * factors.unsqueeze(1)).flatten(1, 2)


class Head(nn.Module):
    """Maps features to `[estimators, batch, actions, atoms]`, and also returns its last hidden layer.

    The first `n_shared` hidden layers serve all estimators. A dueling head doubles the last hidden layer:
    one half feeds the value and the other the advantages, which makes the paper's two streams.

    :param is_implicit: each of the `n_atoms` outputs is the quantile of a level, which the last hidden layer reads
        (Dabney, Ostrovski, Silver and Munos 2018)
    """

    def __init__(
        self,
        n_features: int,
        hidden: Sequence[HiddenLayer],
        n_actions: int,
        n_atoms: int,
        n_estimators: int,
        n_shared: int = 0,
        dueling: str | bool = False,
        shared_bias: bool = False,
        sigma: float | None = None,
        layer_norm: bool | str = True,
        is_implicit: bool = False,
    ) -> None:
        super().__init__()
        self.n_estimators, self.n_shared, self.n_actions, self.n_atoms = n_estimators, n_shared, n_actions, n_atoms
        self.dueling, self.has_streams = dueling, bool(dueling and hidden)
        self.n_features = last_width(n_features, hidden, dueling)
        self.n_normalized = max(len(hidden) - 1, 1) if layer_norm == "inner" else len(hidden) if layer_norm else 0
        self.noise_size, self.n_levels = 0, n_atoms if is_implicit else 0
        if is_implicit:
            self.n_atoms = n_atoms = 1
            self.depth_of_levels = max(len(hidden) - 1, 0)
            width = [n_features, *(size for size, _ in hidden)][self.depth_of_levels]
            self.levels = Levels(1 if self.depth_of_levels < n_shared else n_estimators, self.n_levels, width)

        def linear(slices: int, n_in: int, n_out: int, n_biases: int) -> StackedLinear:
            layer = StackedLinear(slices, n_in, n_out, n_biases, sigma, self.noise_size)
            self.noise_size = layer.noise_end
            return layer

        self.hidden, self.activations = nn.ModuleList(), nn.ModuleList()
        for depth, (width, activation) in enumerate(hidden):
            slices = 1 if depth < n_shared else n_estimators
            n_out = 2 * width if dueling and depth == len(hidden) - 1 else width
            self.hidden.append(linear(slices, n_features, n_out, n_out))
            self.activations.append(stacked_activation(activation, slices))
            n_features = width
        n_out = n_actions * n_atoms
        self.output = linear(n_estimators, n_features, n_out, n_atoms if shared_bias else n_out)
        if dueling:
            self.value = linear(n_estimators, n_features, n_atoms, n_atoms)

    def forward(self, x: Tensor, n_minibatches: int, noise: Tensor | None) -> tuple[Tensor, Tensor]:
        """`x` is `[estimators, batch, features]`, or `[1, n_minibatches * batch, features]` while shared."""
        levels, noise = self.levels_in(noise), noise if self.noise_size else None
        for depth in range(len(self.hidden) + 1):
            if depth >= self.n_shared:
                x = for_each_slice(x, self.n_estimators, n_minibatches)
            if self.n_levels and depth == self.depth_of_levels:  # from here on, each row is one for each level
                x = self.levels(x, levels)
                noise = noise if noise is None or noise.shape[1] == 1 else noise.repeat_interleave(self.n_levels, 1)
            if depth < len(self.hidden):
                x = self._hidden_layer(depth, x, noise)
        if in_bfloat16(x):
            # In bfloat16 a value near 100 would move in steps of 0.5, more than most gaps between actions.
            with th.autocast(x.device.type, enabled=False):
                outputs = self._outputs(x := x.float(), noise)
        else:
            outputs = self._outputs(x, noise)
        if not self.n_levels:
            return outputs, x
        return outputs.squeeze(3).unflatten(1, (-1, self.n_levels)).mT, x.unflatten(1, (-1, self.n_levels)).mean(2)

    def levels_in(self, noise: Tensor | None) -> Tensor | None:
        """They follow the layers' noise."""
        return noise[0, 0, self.noise_size :] if self.n_levels and noise is not None else None

    def _hidden_layer(self, depth: int, x: Tensor, noise: Tensor | None) -> Tensor:
        x = self.hidden[depth](x, noise)
        if depth < self.n_normalized and x.shape[-1] >= _NARROWEST_NORMALIZED:
            x = nn.functional.layer_norm(x, x.shape[-1:])
        return self.activations[depth](x)

    def _outputs(self, x: Tensor, noise: Tensor | None) -> Tensor:
        shape = (self.n_estimators, -1, self.n_actions, self.n_atoms)
        if not self.dueling:
            return self.output(x, noise).contiguous().view(shape)
        value_stream, advantage_stream = x.chunk(2, -1) if self.has_streams else (x, x)
        advantages = self.output(advantage_stream, noise).contiguous().view(shape)
        baseline = advantages.amax(2, keepdim=True) if self.dueling == "max" else advantages.mean(2, keepdim=True)
        return advantages + (self.value(value_stream, noise).unsqueeze(2) - baseline)

    @th.no_grad()
    def scale_outputs(self, factor: Tensor) -> None:
        for layer in self.output_layers():
            for weights in layer.parameters():
                weights.mul_(factor)

    @th.no_grad()
    def mix_atoms(self, mixture: np.ndarray, offsets: np.ndarray) -> None:
        """Make each action's outputs `mixture @ outputs + offsets`."""
        for layer in self.output_layers():
            for weights in layer.parameters():
                by_atom = weights.unflatten(1, (-1, self.n_atoms))
                by_atom.copy_(by_atom.new_tensor(mixture) @ by_atom)
        # An offset that all advantages share would be subtracted again.
        bias = self.output_layers()[-1].bias
        bias.unflatten(1, (-1, self.n_atoms)).add_(bias.new_tensor(offsets)[:, None])

    def output_layers(self) -> list[StackedLinear]:
        return [self.output, self.value] if self.dueling else [self.output]
