"""The policies: an online network, its target copy and the optimizer."""

import copy
import itertools
from collections.abc import Iterable
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor, NatureCNN
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import ConstantSchedule, polyak_update
from stable_baselines3.dqn.policies import DQNPolicy
from torch import nn

from sb3_double.networks.extractors import DictExtractor, fitted_convolutions, is_grid, suits_nature_cnn
from sb3_double.networks.q_network import QNetwork
from sb3_double.networks.storable import StorablePolicy


class MlpPolicy(StorablePolicy, DQNPolicy):
    """Takes the arguments of SB3's `DQNPolicy`, and the agent's options that shape the network."""

    _file_kind = "policy"
    q_net: QNetwork  # type: ignore[assignment]
    q_net_target: QNetwork  # type: ignore[assignment]

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        net_arch: list[int] | None = None,
        activation_fn: type[nn.Module] = nn.ReLU,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        normalize_images: bool = True,
        optimizer_class: type[th.optim.Optimizer] = th.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
        n_targets: int = 1,
        **architecture: Any,
    ) -> None:
        self._n_targets = n_targets
        self._architecture = {"net_arch": net_arch, **architecture}
        super().__init__(
            observation_space,
            action_space,  # type: ignore[arg-type]
            lr_schedule,
            net_arch,
            activation_fn,
            features_extractor_class
            or self._default_extractor(observation_space, architecture.get("standardize", False)),
            dict(features_extractor_kwargs or {}),
            normalize_images,
            optimizer_class,
            optimizer_kwargs,
        )

    @staticmethod
    def _default_extractor(space: spaces.Space, standardize: bool) -> type[BaseFeaturesExtractor]:
        return FlattenExtractor

    def _build(self, lr_schedule: Schedule) -> None:
        self.q_net = self.make_q_net().eval()
        self.net_arch = self.q_net.net_arch
        self.q_net_target = copy.deepcopy(self.q_net)
        self.older_targets = nn.ModuleList(copy.deepcopy(self.q_net) for _ in range(self._n_targets - 1))
        self.optimizer = self.make_optimizer(self.q_net.parameters(), lr_schedule(1))

    def make_optimizer(self, weights: Iterable[nn.Parameter], learning_rate: float) -> th.optim.Optimizer:
        kwargs = {"lr": learning_rate, **self.optimizer_kwargs}
        if self.optimizer_class in (th.optim.Adam, th.optim.AdamW) and "foreach" not in kwargs:
            kwargs.setdefault("fused", True)
        return self.optimizer_class(weights, **kwargs)

    def make_q_net(self) -> QNetwork:  # type: ignore[override]
        return QNetwork(
            self.observation_space,
            self.action_space,
            activation_fn=self.activation_fn,
            features_extractor_class=self.features_extractor_class,
            features_extractor_kwargs=self.features_extractor_kwargs,
            normalize_images=self.normalize_images,
            **self._architecture,
        )

    def train(self, mode: bool = True) -> "MlpPolicy":
        super().train(mode)
        self.q_net_target.eval()
        self.older_targets.eval()
        return self

    @property
    def networks(self) -> list[QNetwork]:
        """The online one, and then its target copies from the newest to the oldest."""
        return [self.q_net, self.q_net_target, *self.older_targets]

    @th.no_grad()
    def update_target(self, tau: float) -> None:
        for older, newer in itertools.pairwise(self.networks[:0:-1]):
            older.load_state_dict(newer.state_dict())
        polyak_update(self.q_net.parameters(), self.q_net_target.parameters(), tau)
        online, target = (dict(network.named_buffers()) for network in (self.q_net, self.q_net_target))
        if online.keys() != target.keys():  # weights were loaded into one network alone, with their optional buffers
            self.q_net_target.load_state_dict(self.q_net.state_dict())
            return
        for name, buffer in online.items():
            target[name].copy_(buffer)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        own = {"lr_schedule": ConstantSchedule(0.0), "n_targets": self._n_targets}
        own |= {"loss": self.q_net.loss, "acting": self.q_net.readout.acting}
        return super()._get_constructor_parameters() | self._architecture | own


class CnnPolicy(MlpPolicy):
    """For pictures and grids. Without `standardize`, images that SB3 can read get its `NatureCNN`."""

    @staticmethod
    def _default_extractor(space: spaces.Space, standardize: bool) -> type[BaseFeaturesExtractor]:
        return NatureCNN if suits_nature_cnn(space) and not standardize else fitted_convolutions(space)


class MultiInputPolicy(MlpPolicy):
    """For Dict observations. Each key is read as it would be alone."""

    @staticmethod
    def _default_extractor(space: Any, standardize: bool) -> type[BaseFeaturesExtractor]:
        grids = [part for part in space.values() if is_grid(part)]
        is_as_in_sb3 = not grids or (all(map(suits_nature_cnn, grids)) and not standardize)
        return CombinedExtractor if is_as_in_sb3 else DictExtractor
