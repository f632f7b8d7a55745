"""Which layers are plain: they have no modes, and no state in Python."""

from torch import nn

from sb3_double.learning.outliers import Screen
from sb3_double.learning.recordable import is_recordable
from sb3_double.learning.returns import Categorical, Quantile, Scalar
from sb3_double.learning.standardization import InputScale, RewardUnit
from sb3_double.networks.chain import Chain
from sb3_double.networks.extractors import KNOWN_EXTRACTORS
from sb3_double.networks.features import FeatureScale
from sb3_double.networks.head import Head, Levels
from sb3_double.networks.inputs import ArrayInput, DictInput
from sb3_double.networks.layers import StackedLinear
from sb3_double.networks.prior import Prior
from sb3_double.networks.readout import Readout
from sb3_double.networks.recall import Gru, Recall, SummaryInput

PLAIN_LAYERS = {
    *(*KNOWN_EXTRACTORS, ArrayInput, DictInput, InputScale, FeatureScale, Screen, RewardUnit, Head, StackedLinear),
    *(SummaryInput, Gru, Recall, Readout, Chain, Levels, Prior),
    *(Scalar, Categorical, Quantile, nn.ModuleList, nn.ModuleDict, nn.Sequential, nn.Conv2d, nn.Linear),
    *(nn.ReLU, nn.Tanh, nn.ELU, nn.LeakyReLU, nn.GELU, nn.SiLU, nn.Sigmoid, nn.Identity, nn.LayerNorm),
    *(nn.Embedding, nn.Conv1d, nn.MaxPool2d, nn.AvgPool2d),
}


def has_only_plain_layers(root: nn.Module) -> bool:
    return all(map(is_plain_layer, layers_of(root)))


def is_plain_layer(module: nn.Module) -> bool:
    return type(module) in PLAIN_LAYERS or is_recordable(module)


def layers_of(root: nn.Module) -> list[nn.Module]:
    """As `modules()`, which also makes up names and so takes five times as long. This runs at every plain step."""
    layers = [root]
    for layer in layers:
        layers += [child for child in layer._modules.values() if child is not None]  # noqa: SLF001
    return layers


def set_mode(module: nn.Module, mode: bool) -> None:
    """As `train`, at a fraction of its cost. Any other layer than ours may have a `train` of its own."""
    if not is_plain_layer(module):
        module.train(mode)
        return
    vars(module)["training"] = mode
    for child in module._modules.values():  # noqa: SLF001
        if child is not None:
            set_mode(child, mode)
