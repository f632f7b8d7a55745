"""Runs a features extractor. A user's own may rely on the observations' values, so its outputs are standardised."""

from collections.abc import Callable
from contextvars import ContextVar

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import CombinedExtractor
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import Tensor, nn

from sb3_double.learning.optional_buffers import WithOptionalBuffers
from sb3_double.learning.outliers import middle_of
from sb3_double.learning.standardization import InputScale
from sb3_double.networks.extractors import KNOWN_EXTRACTORS

_FAINT = 0.01
"""A few steps of the optimizer move a bias by this much."""

STAND_IN: ContextVar[Callable[[nn.Module, PyTorchObs], Tensor | None] | None] = ContextVar("stand_in", default=None)
"""While the fast path makes a recording, this may answer in an extractor's place."""


def extract(extractor: nn.Module, obs: PyTorchObs) -> Tensor:
    stand_in = None if th.compiler.is_compiling() else STAND_IN.get()
    if stand_in and (features := stand_in(extractor, obs)) is not None:
        return features
    if type(extractor) not in KNOWN_EXTRACTORS:
        # Several passes share these rows, and a user's extractor may scale them in place.
        return extractor({key: rows.clone() for key, rows in obs.items()} if isinstance(obs, dict) else obs.clone())
    if isinstance(extractor, CombinedExtractor) and isinstance(obs, dict):
        return extractor(dict(zip(extractor.extractors, obs.values(), strict=True)))  # under its `layer_names`
    return extractor(obs)


class FeatureScale(WithOptionalBuffers):
    """Standardises what one extractor returns.

    If the features vary only faintly, each update of the extractor shifts them by more than that, and no running mean
    can keep up. They are then measured from those of one fixed observation, the reference, which shift alike.
    """

    def __init__(self, space: spaces.Space, n_features: int) -> None:
        self.keys = list(space) if isinstance(space, spaces.Dict) else None
        super().__init__(*(f"reference_{index}" for index in range(len(self.keys or [""]))))
        self.scale = InputScale(th.empty(1, n_features))

    def forward(self, extractor: nn.Module, obs: PyTorchObs) -> Tensor:
        return self.scale(self._from_reference(extractor, obs))

    def _from_reference(self, extractor: nn.Module, obs: PyTorchObs) -> Tensor:
        if self.reference_0 is None:
            return extract(extractor, obs)
        parts = [self.get_buffer(name) for name in self.optional]
        if is_training := extractor.training:
            extractor.eval()  # one row has no batch statistics
        origin = extract(extractor, parts[0] if self.keys is None else dict(zip(self.keys, parts, strict=True)))
        if is_training:
            extractor.train()
        return extract(extractor, obs) - origin

    def observe(self, extractor: nn.Module, *batches: PyTorchObs) -> None:
        if self.scale.count == 0 and any(weight.requires_grad for weight in extractor.parameters()):
            self._choose_reference(extractor, batches[0])
        self.scale.observe(th.cat([self._from_reference(extractor, obs).float() for obs in batches]))
        # A layer that starts at zero must get a gradient, or it would stay constant.
        self.scale.gain.masked_fill_(self.scale.gain == 0, 1.0)

    def _choose_reference(self, extractor: nn.Module, obs: PyTorchObs) -> None:
        features = extract(extractor, obs)
        deviations = (features - middle_of(features)).abs()
        if deviations.any() and deviations[deviations > 0].median() < _FAINT:
            most_usual = deviations.sum(1).argmin()
            for name, rows in zip(self.optional, obs.values() if isinstance(obs, dict) else [obs], strict=True):
                setattr(self, name, rows[most_usual][None].clone())
