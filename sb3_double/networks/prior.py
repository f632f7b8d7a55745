"""A fixed random network, whose outputs are added to each estimator's (Osband, Aslanides and Cassirer 2018)."""

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import Tensor, nn

from sb3_double.networks.features import extract
from sb3_double.networks.head import Head


class Prior(nn.Module):
    """Where data is plentiful the estimators learn to cancel their priors, and elsewhere they go on disagreeing.

    A prior is one number for each action. It shifts all quantiles alike, and tilts the logits of atoms.
    """

    spread: Tensor

    def __init__(self, extractor: nn.Module, head: Head, scale: float, n_atoms: int | None) -> None:
        super().__init__()
        self.register_buffer("spread", th.linspace(-1, 1, n_atoms) if n_atoms else th.ones(1), persistent=False)
        self.extractor, self.head, self.scale = extractor, head, scale
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> "Prior":
        return super().train(False)

    @th.no_grad()
    def forward(self, obs: PyTorchObs, summary: Tensor | None, n_minibatches: int) -> Tensor:
        features = extract(self.extractor.eval() if self.extractor.training else self.extractor, obs)
        features = features if summary is None else th.cat([features, summary], 1)
        return self.head(features[None], n_minibatches, None)[0] * (self.scale * self.spread)
