"""Turns observations into the floats that a features extractor reads."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import Tensor, nn

from sb3_double.learning.optional_buffers import WithOptionalBuffers
from sb3_double.learning.outliers import middle_of
from sb3_double.learning.standardization import LARGEST_READING, InputScale
from sb3_double.networks.extractors import KNOWN_EXTRACTORS, Convolutions, has_channels_last, is_grid, layer_names
from sb3_double.networks.layers import in_bfloat16

_LARGEST_WHOLE_FLOAT32 = 2**24


class ArrayInput(WithOptionalBuffers):
    """One array of an observation: one-hot if it is discrete, and standardised or else scaled as in SB3."""

    origin: Tensor | None
    """Far from 0, as a time stamp is, float32 would round a value's changes away. So this is subtracted first."""
    offsets: Tensor

    def __init__(self, space: spaces.Space, extractor: nn.Module, normalize_images: bool, standardize: bool) -> None:
        super().__init__("origin")
        is_image, is_known = is_image_space(space), type(extractor) in KNOWN_EXTRACTORS
        # A user's extractor may call `view`, which needs the usual memory order.
        self.is_for_convolutions = is_image and is_known and isinstance(extractor, Convolutions)
        self.needs_axis = is_known and space.shape == ()
        self.divisor = 255.0 if is_image and normalize_images else 1.0
        self.n_classes, self.needs_origin = 0, False
        self.scale: InputScale | None = None
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(np.int64)
            offsets = th.as_tensor(sizes.cumsum() - sizes - np.ravel(space.start).astype(np.int64))
            self.register_buffer("offsets", offsets, persistent=False)
            self.n_classes = int(sizes.sum())
        # Only a model of format 2 standardises what a user's extractor reads, and it spares whole numbers.
        is_meant_raw = not is_known and np.dtype(space.dtype).kind != "f" and self.divisor == 1
        if standardize and not is_meant_raw:
            self._add_scale(space, extractor)

    def _add_scale(self, space: spaces.Space, extractor: nn.Module) -> None:
        like = th.empty(1, *((self.n_classes,) if self.n_classes else (1,) if self.needs_axis else space.shape or ()))
        positions: tuple[int, ...] = ()
        if is_image_space(space) or (is_grid(space) and type(extractor) is not FlattenExtractor):
            positions = (1, 2) if getattr(extractor, "channels_last", has_channels_last(space)) else (2, 3)
        if self.is_for_convolutions:
            like = like.contiguous(memory_format=th.channels_last)
        is_bounded = (
            not isinstance(space, spaces.Box) or space.dtype == bool or (bool(positions) and space.dtype.itemsize == 1)
        )
        self.scale, self.divisor = InputScale(like, positions, 1 / self.divisor, is_bounded), 1.0
        self.needs_origin = _exceeds_float32(space)

    def forward(self, obs: Tensor) -> Tensor:
        floats = self._floats(obs)
        return floats if self.scale is None else self.scale(floats)

    def _floats(self, obs: Tensor) -> Tensor:
        if self.n_classes:  # SB3's one-hot encoding ignores `start`, and reads values in Python
            classes = obs.long().reshape(-1, len(self.offsets)) + self.offsets
            return th.zeros(classes.shape[0], self.n_classes, device=obs.device).scatter(1, classes, 1.0)
        if self.is_for_convolutions:
            images = floats_channels_last(obs)
            return images if self.divisor == 1 else images.div_(self.divisor)
        floats = obs.float() if self.origin is None else _in_float32(_signed(obs) - self.origin)
        floats = floats.reshape(-1, 1) if self.needs_axis else floats
        return floats if self.divisor == 1 else floats / self.divisor

    def observe(self, *batches: Tensor) -> None:
        if self.scale is not None:
            obs = th.cat(batches)
            if self.needs_origin:
                self.scale.shift(self._move_origin(middle_of(_signed(obs))))
            self.scale.observe(self._floats(obs))

    def _move_origin(self, middle: Tensor) -> Tensor:
        """Returns how far it has moved."""
        middle = _in_float32(middle) if middle.is_floating_point() else middle  # some devices have no float64
        if self.origin is None:
            self.origin = th.zeros_like(middle)
        before = self.origin.clone()
        return (self.origin.copy_(middle) - before).float()


class DictInput(nn.Module):
    def __init__(self, space: spaces.Dict, extractor: nn.Module, *options: bool) -> None:
        super().__init__()
        self.keys = list(space)
        is_known = type(extractor) in KNOWN_EXTRACTORS
        readers = [
            extractor.get_submodule(f"extractors.{name}") if is_known else extractor for name in layer_names(space)
        ]
        self.parts = nn.ModuleList(
            ArrayInput(part, reader, *options) for part, reader in zip(space.values(), readers, strict=True)
        )

    def forward(self, obs: dict[str, Tensor]) -> dict[str, Tensor]:
        return {key: part(obs[key]) for key, part in zip(self.keys, self.parts, strict=True)}

    def observe(self, *batches: dict[str, Tensor]) -> None:
        part: Any
        for key, part in zip(self.keys, self.parts, strict=True):
            part.observe(*(obs[key] for obs in batches))


def make_inputs(
    space: spaces.Space, extractor: nn.Module, normalize_images: bool, standardize: bool
) -> ArrayInput | DictInput:
    if isinstance(space, spaces.Dict):
        return DictInput(space, extractor, normalize_images, standardize)
    return ArrayInput(space, extractor, normalize_images, standardize)


def _exceeds_float32(space: spaces.Space) -> bool:
    if not isinstance(space, spaces.Box) or space.dtype.kind == "f":
        return space.dtype == np.float64
    return max(-int(space.low.min()), int(space.high.max())) > _LARGEST_WHOLE_FLOAT32


def _signed(obs: Tensor) -> Tensor:
    """Torch cannot subtract unsigned integers. The largest wrap around here, and their differences wrap back."""
    return obs if obs.is_floating_point() else obs.long()


def _in_float32(values: Tensor) -> Tensor:
    return values.float().clamp(-LARGEST_READING, LARGEST_READING)


def floats_channels_last(images: Tensor) -> Tensor:
    """Bytes to floats, in the memory order that convolutions are fastest in."""
    if not images.is_contiguous(memory_format=th.channels_last):
        images = th.stack(images.unbind(1), -1).permute(0, 3, 1, 2)  # far quicker than torch's own reordering
    return images.to(th.bfloat16 if in_bfloat16(images) else th.float32, copy=True)
