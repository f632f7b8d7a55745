"""Convolutional features extractors, and which one suits an observation space."""

import math
from collections.abc import Sequence
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor, NatureCNN
from torch import Tensor, nn

NATURE_SMALLEST_SIDE = 36
_MOST_CELLS_OF_A_GRID = 256
# Each layer's filters, kernel and stride.
_NATURE_LAYERS, _SMALL_PICTURE_LAYERS, _HALVING_LAYER = [(32, 8, 4), (64, 4, 2), (64, 3, 1)], [(16, 4, 2)], (32, 3, 2)
_MOST_POSITIONS = 128


class Convolutions(BaseFeaturesExtractor):
    """The dense layer that follows them is in the head, so that it can be dueling and noisy."""

    cnn: nn.Sequential
    dense_width: int
    channels_last = False

    def forward(self, pictures: Tensor) -> Tensor:
        return self.cnn(pictures.permute(0, 3, 1, 2) if self.channels_last else pictures)


class NatureConvolutions(Convolutions):
    """Those of SB3's `NatureCNN`."""

    def __init__(self, observation_space: spaces.Box, **nature_kwargs: Any) -> None:
        nature = NatureCNN(observation_space, **nature_kwargs)
        super().__init__(observation_space, nature.linear[0].in_features)  # type: ignore[arg-type]
        self.cnn, self.dense_width = nature.cnn, nature.features_dim
        for layer in self.cnn:
            if isinstance(layer, nn.ReLU):
                layer.inplace = True


class PictureExtractor(Convolutions):
    """The Nature network's convolutions, fitted to a picture of any size, type and order of axes.

    At 84×84 they are the Nature network's. At most other sizes, that one never sees the last rows and columns.

    :param features_dim: width of the dense layer that follows: 512, or 128 under 36 pixels
    :param channels_last: as for `GridExtractor`
    :param normalized_image: accepted, as by `NatureCNN`
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        features_dim: int | None = None,
        channels_last: bool | None = None,
        normalized_image: bool = False,
    ) -> None:
        channels_last, channels, sides = _layout(observation_space, channels_last)
        is_large = min(sides) >= NATURE_SMALLEST_SIDE
        planned = list(_NATURE_LAYERS if is_large else [*_SMALL_PICTURE_LAYERS, _HALVING_LAYER])
        layers: list[nn.Module] = []
        while planned or math.prod(sides) > _MOST_POSITIONS:
            filters, width, stride = planned.pop(0) if planned else _HALVING_LAYER
            kernel, padding, sides = zip(*(_fitted_axis(side, width, stride) for side in sides), strict=True)
            layers += [nn.Conv2d(channels, filters, kernel, stride, padding), nn.ReLU(inplace=True)]
            channels = filters
        super().__init__(observation_space, channels * math.prod(sides))
        self.channels_last, self.dense_width = channels_last, features_dim or (512 if is_large else 128)
        self.cnn = nn.Sequential(*layers, nn.Flatten())


def _fitted_axis(side: int, width: int, stride: int) -> tuple[int, int, int]:
    """The kernel's size, the padding with which it sees the whole side, and the side that it leaves."""
    size = min(width, side)
    padding = ((size - side) % stride + 1) // 2
    return size, padding, (side + 2 * padding - size) // stride + 1


class GridExtractor(Convolutions):
    """One 3×3 convolution for small grids, as in MinAtar's DQN (Young and Tian 2019).

    :param features_dim: width of the dense layer that follows in the head
    :param channels_last: by default, images are channels first, as SB3 delivers them, and other grids are
        channels last unless their shape says otherwise
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        features_dim: int = 128,
        n_filters: int = 16,
        channels_last: bool | None = None,
    ) -> None:
        channels_last, channels, sides = _layout(observation_space, channels_last)
        kernel = min(3, *sides)
        super().__init__(observation_space, n_filters * math.prod(side - kernel + 1 for side in sides))
        self.channels_last, self.dense_width = channels_last, features_dim
        # After Flatten, ReLU and its gradient have one memory order.
        self.cnn = nn.Sequential(nn.Conv2d(channels, n_filters, kernel), nn.Flatten(), nn.ReLU())


class WithDenseLayer(nn.Sequential):
    def __init__(self, convolutions: Convolutions, width: int) -> None:
        super().__init__(convolutions, nn.Linear(convolutions.features_dim, width), nn.ReLU())


class DictExtractor(CombinedExtractor):
    """SB3's extractor for a Dict, but each grid or picture in it gets the convolutions that suit it."""

    def __init__(
        self, observation_space: spaces.Dict, cnn_output_dim: int = 256, normalized_image: bool = False
    ) -> None:
        grids = {key: part for key, part in observation_space.items() if is_grid(part)}
        stand_in = spaces.MultiBinary(cnn_output_dim)  # as many features as the grid will give
        super().__init__(
            spaces.Dict([(key, stand_in if key in grids else part) for key, part in observation_space.items()])
        )
        for key, part in grids.items():
            self.extractors[key] = WithDenseLayer(fitted_convolutions(part)(part), cnn_output_dim)


KNOWN_EXTRACTORS = {
    *(FlattenExtractor, CombinedExtractor, NatureCNN, nn.Flatten),
    *(NatureConvolutions, PictureExtractor, GridExtractor, WithDenseLayer, DictExtractor),
}


def layer_names(space: spaces.Dict) -> list[str]:
    """The keys, but for those that torch refuses as the name of a layer, such as "arm.angle" or "items"."""
    return [
        key if isinstance(key, str) and key and "." not in key and not hasattr(nn.ModuleDict(), key) else f"#{index}"
        for index, key in enumerate(space)
    ]


def as_known_extractors_read(space: spaces.Space) -> spaces.Space:
    """SB3's extractors name their layers after the keys, and miscount a `MultiDiscrete` with several axes."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict(list(zip(layer_names(space), map(as_known_extractors_read, space.values()), strict=True)))
    return spaces.MultiDiscrete(space.nvec.ravel()) if isinstance(space, spaces.MultiDiscrete) else space


def is_grid(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box | spaces.MultiBinary) and len(space.shape) == 3


def is_picture(space: spaces.Space) -> bool:
    """A grid that is too large for a convolution without a stride."""
    return is_grid(space) and math.prod(_layout(space)[2]) > _MOST_CELLS_OF_A_GRID


def has_channels_last(space: spaces.Space) -> bool:
    first, middle, last = space.shape or ()
    return not is_image_space(space) and (first == middle or (middle != last and last < first))


def _layout(space: spaces.Space, channels_last: bool | None = None) -> tuple[bool, int, Sequence[int]]:
    """Whether the channels come last, their number, and the two sides."""
    if not is_grid(space):
        raise ValueError(f"CnnPolicy needs observations with 3 axes, not {space}. Use MlpPolicy.")
    shape = list(space.shape or ())
    channels_last = has_channels_last(space) if channels_last is None else channels_last
    return channels_last, shape.pop(-1 if channels_last else 0), shape


def fitted_convolutions(space: spaces.Space) -> type[PictureExtractor | GridExtractor]:
    return PictureExtractor if is_picture(space) else GridExtractor


def suits_nature_cnn(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and is_image_space(space) and min(space.shape[1:]) >= NATURE_SMALLEST_SIDE
