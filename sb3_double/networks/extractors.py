"""Convolutional features extractors, and which one suits an observation space."""

import math
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, NatureCNN
from torch import Tensor, nn

from sb3_double.networks.layers import in_bfloat16

NATURE_SMALLEST_SIDE = 36


class NatureConvolutions(BaseFeaturesExtractor):
    """SB3's `NatureCNN` up to its dense layer, which moves to the head so that it can be dueling and noisy."""

    def __init__(self, observation_space: spaces.Box, **nature_kwargs: Any) -> None:
        nature = NatureCNN(observation_space, **nature_kwargs)
        super().__init__(observation_space, nature.linear[0].in_features)  # type: ignore[arg-type]
        self.cnn, self.dense_width = nature.cnn, nature.features_dim
        for layer in self.cnn:
            if isinstance(layer, nn.ReLU):
                layer.inplace = True

    def forward(self, images: Tensor) -> Tensor:
        return self.cnn(images)


class GridExtractor(BaseFeaturesExtractor):
    """One 3×3 convolution for small grids, as in MinAtar's DQN (Young and Tian 2019).

    :param features_dim: width of the dense layer that follows in the head
    :param channels_last: by default, images are channels first, as SB3 delivers them, and other grids are
        channels last unless their shape says otherwise
    """

    def __init__(
        self,
        observation_space: spaces.Box,
        features_dim: int = 128,
        n_filters: int = 16,
        channels_last: bool | None = None,
    ) -> None:
        shape = observation_space.shape
        if not is_grid(observation_space):
            raise ValueError(f"CnnPolicy needs observations with 3 axes, not {observation_space}. Use MlpPolicy.")
        if channels_last is None:
            first, middle, last = shape
            channels_last = not is_image_space(observation_space) and (
                first == middle or (middle != last and last < first)
            )
        channels, sides = (shape[2], shape[:2]) if channels_last else (shape[0], shape[1:])
        kernel = min(3, *sides)
        super().__init__(observation_space, n_filters * math.prod(side - kernel + 1 for side in sides))
        self.channels_last, self.dense_width = channels_last, features_dim
        # After Flatten, ReLU and its gradient have one memory order.
        self.cnn = nn.Sequential(nn.Conv2d(channels, n_filters, kernel), nn.Flatten(), nn.ReLU())

    def forward(self, grids: Tensor) -> Tensor:
        return self.cnn(grids.permute(0, 3, 1, 2) if self.channels_last else grids)


def is_grid(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box | spaces.MultiBinary) and len(space.shape) == 3


def default_convolutions(space: spaces.Space, normalize_images: bool) -> type[BaseFeaturesExtractor]:
    is_image = is_image_space(space, normalized_image=not normalize_images)
    return NatureCNN if is_image and min((space.shape or ())[1:]) >= NATURE_SMALLEST_SIDE else GridExtractor


def floats_channels_last(images: Tensor) -> Tensor:
    """Bytes to floats, in the memory order that convolutions are fastest in."""
    if not images.is_contiguous(memory_format=th.channels_last):
        images = th.stack(images.unbind(1), -1).permute(0, 3, 1, 2)  # far quicker than torch's own reordering
    return images.to(th.bfloat16 if in_bfloat16(images) else th.float32, copy=True)
