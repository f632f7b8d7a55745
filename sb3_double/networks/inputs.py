"""Turns observations into the floats that a features extractor reads."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import Tensor, nn

from sb3_double.learning.standardization import InputScale
from sb3_double.networks.extractors import KNOWN_EXTRACTORS, Convolutions, has_channels_last, is_grid
from sb3_double.networks.layers import in_bfloat16


class ArrayInput(nn.Module):
    """One array of an observation: one-hot if it is discrete, and standardised or else scaled as in SB3."""

    offsets: Tensor
    origin: Tensor

    def __init__(self, space: Any, extractor: nn.Module, normalize_images: bool, standardize: bool) -> None:
        super().__init__()
        is_image = is_image_space(space)
        self.is_for_convolutions = is_image and isinstance(extractor, Convolutions)
        self.divisor = 255.0 if is_image and normalize_images else 1.0
        self.n_classes, self.has_origin = 0, False
        self.scale: InputScale | None = None
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
            offsets = th.as_tensor(sizes.cumsum() - sizes - np.ravel(space.start), dtype=th.int64)
            self.register_buffer("offsets", offsets, persistent=False)
            self.n_classes = int(sizes.sum())
        # A user's extractor may read whole numbers as indices, or scale its pixels itself.
        is_meant_raw = type(extractor) not in KNOWN_EXTRACTORS and space.dtype.kind != "f" and self.divisor == 1
        if standardize and not is_meant_raw:
            self._add_scale(space, extractor)

    def _add_scale(self, space: Any, extractor: nn.Module) -> None:
        like = th.empty(1, *((self.n_classes,) if self.n_classes else space.shape))
        positions: tuple[int, ...] = ()
        if is_image_space(space) or (is_grid(space) and type(extractor) is not FlattenExtractor):
            positions = (1, 2) if getattr(extractor, "channels_last", has_channels_last(space)) else (2, 3)
        if self.is_for_convolutions:
            like = like.contiguous(memory_format=th.channels_last)
        self.scale, self.divisor = InputScale(like, positions, 1 / self.divisor), 1.0
        if space.dtype == np.float64:  # far from 0, as a time stamp is, float32 would round its changes away
            self.has_origin = True
            self.register_buffer("origin", th.zeros_like(like))

    def forward(self, obs: Tensor) -> Tensor:
        floats = self._floats(obs)
        return floats if self.scale is None else self.scale(floats)

    def _floats(self, obs: Tensor) -> Tensor:
        if self.n_classes:  # SB3's one-hot encoding ignores `start`, and reads values in Python
            classes = obs.long().reshape(-1, len(self.offsets)) + self.offsets
            return th.zeros(classes.shape[0], self.n_classes, device=obs.device).scatter(1, classes, 1.0)
        if self.is_for_convolutions:  # a user's extractor may call `view`, which needs the usual memory order
            images = floats_channels_last(obs)
            return images if self.divisor == 1 else images.div_(self.divisor)
        floats = (obs - self.origin if self.has_origin else obs).float()
        return floats if self.divisor == 1 else floats / self.divisor

    def observe(self, *batches: Tensor) -> None:
        if self.scale is not None:
            obs = th.cat(batches)
            if self.has_origin:
                self.origin.copy_(self.origin.where(self.scale.count > 0, obs[:1].float()))
            self.scale.observe(self._floats(obs))


class DictInput(nn.Module):
    def __init__(self, space: spaces.Dict, extractor: nn.Module, *options: bool) -> None:
        super().__init__()
        readers: Any = extractor.extractors if type(extractor) in KNOWN_EXTRACTORS else dict.fromkeys(space, extractor)
        self.keys = list(space)
        self.parts = nn.ModuleList(ArrayInput(space[key], readers[key], *options) for key in space)

    def forward(self, obs: dict[str, Tensor]) -> dict[str, Tensor]:
        return {key: part(obs[key]) for key, part in zip(self.keys, self.parts, strict=True)}

    def observe(self, *batches: dict[str, Tensor]) -> None:
        part: Any
        for key, part in zip(self.keys, self.parts, strict=True):
            part.observe(*(obs[key] for obs in batches))


def floats_channels_last(images: Tensor) -> Tensor:
    """Bytes to floats, in the memory order that convolutions are fastest in."""
    if not images.is_contiguous(memory_format=th.channels_last):
        images = th.stack(images.unbind(1), -1).permute(0, 3, 1, 2)  # far quicker than torch's own reordering
    return images.to(th.bfloat16 if in_bfloat16(images) else th.float32, copy=True)
