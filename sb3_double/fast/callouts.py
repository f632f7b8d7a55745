"""An extractor that cannot be recorded runs as it is written, at its place in the recording of all the rest.

Its calls may have effects, as those of batch normalisation do. So while a recording is made and proven, a stand-in
takes its place, and the extractor gets exactly the calls that the plain code would make.
"""

import contextlib
from collections.abc import Iterator

import numpy as np
import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import Tensor, nn

from sb3_double.fast.operations import Array, Kernel, Operation
from sb3_double.fast.recording import add_to_recording
from sb3_double.networks.features import STAND_IN, extract
from sb3_double.networks.plain import layers_of


class Callouts:
    def __init__(self) -> None:
        self.extractors: list[nn.Module] = []
        self._features: list[Tensor] = []

    def take_features(self) -> list[Tensor]:
        """Those that were made for a gradient since the last call, in their order."""
        features, self._features = self._features, []
        return features

    @contextlib.contextmanager
    def rehearsing(self) -> Iterator[None]:
        token, self._features = STAND_IN.set(self._stand_in), []
        try:
            yield
        finally:
            STAND_IN.reset(token)

    def _stand_in(self, extractor: nn.Module, obs: PyTorchObs) -> Tensor | None:
        if extractor not in self.extractors:
            return None
        keys, parts = (list(obs), list(obs.values())) if isinstance(obs, dict) else (None, [obs])
        is_training, is_learning = extractor.training, th.is_grad_enabled()

        def call_out(out: Array, *arrays: Array) -> list[Kernel]:
            def call() -> None:
                if STAND_IN.get():
                    out[...] = _made_up(arrays, out.shape[1])
                    return
                # The gradient reads the rows after the recording has reused their memory.
                rows = [th.from_numpy(array.copy("K") if is_learning else array) for array in arrays]
                given = rows[0] if keys is None else dict(zip(keys, rows, strict=True))
                self._call(extractor, given, out, is_training, is_learning)

            return [call]

        features = th.from_numpy(_made_up(tuple(part.numpy() for part in parts), extractor.features_dim))  # type: ignore[arg-type]
        add_to_recording(Operation(call_out, tuple(parts), {}, (features.detach(),)))
        if is_learning:
            self._features.append(features.requires_grad_())
        return features

    def _call(self, extractor: nn.Module, obs: PyTorchObs, out: Array, is_training: bool, is_learning: bool) -> None:
        if is_training or any(layer.training for layer in layers_of(extractor)):
            extractor.train(is_training)
        with th.set_grad_enabled(is_learning):
            features = extract(extractor, obs)
        if features.shape != out.shape:
            name, shape = type(extractor).__name__, tuple(features.shape)
            raise ValueError(f"{name} gave features of shape {shape}, but its features_dim asks for {out.shape}.")
        out[...] = features.numpy(force=True)
        if is_learning:
            self._features.append(features)

    def backpropagate(self, slopes: list[Tensor]) -> list[Tensor]:
        """From the loss's gradients for those features to those that it leaves on the extractors' weights."""
        weights = dict.fromkeys(weight for extractor in self.extractors for weight in extractor.parameters())
        for weight in weights:
            weight.grad = None
        features = self.take_features()[-len(slopes) :]  # an error in an earlier pass may have left more
        if pairs := [pair for pair in zip(features, slopes, strict=True) if pair[0].requires_grad]:
            th.autograd.backward([rows for rows, _ in pairs], [slope for _, slope in pairs])
        return [weight.grad for weight in weights if weight.grad is not None]


def _made_up(parts: tuple[Array, ...], width: int) -> Array:
    """Features that depend on every input, so that the proof covers the way to the extractor too."""
    sums = sum(part.reshape(len(part), -1).sum(1, np.float64, keepdims=True) for part in parts)
    return np.sin(np.arcsinh(sums) + np.arange(width)).astype(np.float32)
