"""All estimators as one SB3 Q-network: preprocessing, extractors, head and return representation."""

import contextvars
import copy
import inspect
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, FlattenExtractor, NatureCNN
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import Tensor, nn

from sb3_double.learning.acting import Acting
from sb3_double.learning.actions import ActionLayout
from sb3_double.learning.batch import DEVICES_WITH_FLOAT64, Batch
from sb3_double.learning.dials import Bins
from sb3_double.learning.memory import Recalled
from sb3_double.learning.passes import Pass
from sb3_double.learning.returns import Categorical, Quantile, Returns, Scalar
from sb3_double.learning.standardization import RewardUnit
from sb3_double.learning.trees import Rows
from sb3_double.networks.chain import Chain
from sb3_double.networks.extractors import KNOWN_EXTRACTORS, Convolutions, NatureConvolutions, as_known_extractors_read
from sb3_double.networks.features import FeatureScale, extract
from sb3_double.networks.head import Head, HiddenLayer, last_width
from sb3_double.networks.inputs import make_inputs
from sb3_double.networks.layers import copy_first_slice
from sb3_double.networks.plain import PLAIN_LAYERS, has_only_plain_layers, layers_of, set_mode
from sb3_double.networks.prior import Prior
from sb3_double.networks.readout import Readout
from sb3_double.networks.recall import Recall, make_memory
from sb3_double.networks.storable import StorablePolicy, fit_for_device

USUAL_WIDTH = 64

IN_USERS_TRAIN = contextvars.ContextVar("in_users_train", default=False)
"""Whether a subclass's own `train` is running."""


class QNetwork(StorablePolicy):
    """`q_net(obs)` is `[batch, actions]` as in SB3: the estimators' mean. `outputs` keeps every axis.

    The arguments are those of SB3's `DQNPolicy` and the agent's options of the same names.
    """

    _file_kind = "Q-network"

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        net_arch: list[int] | None = None,
        activation_fn: type[nn.Module] = nn.ReLU,
        features_extractor_class: type[BaseFeaturesExtractor] = FlattenExtractor,
        features_extractor_kwargs: dict[str, Any] | None = None,
        normalize_images: bool = True,
        *,
        n_estimators: int = 1,
        shared_layers: int | str = 0,
        identical_init: bool = False,
        dueling: str | bool = False,
        shared_bias: bool = False,
        noisy_sigma: float | None = None,
        n_atoms: int | None = None,
        n_quantiles: int | None = None,
        loss: str | None = None,
        standardize: bool = False,
        layer_norm: bool | str = False,
        branching: bool | None = None,
        width: int | None = None,
        memory: str | bool = False,
        bins: Bins = None,
        coupled: bool | None = None,
        implicit_quantiles: bool | None = None,
        prior_scale: float | None = None,
        acting: str | Acting = "mean",
    ) -> None:
        arguments = {name: value for name, value in locals().items() if name not in ("self", "__class__")}
        super().__init__(
            observation_space,
            action_space,
            features_extractor_class,
            dict(features_extractor_kwargs or {}),
            normalize_images=normalize_images,
        )
        self._arguments, self.loss = arguments, loss
        self.n_estimators, self.layout = n_estimators, ActionLayout(action_space, bool(branching), bins, bool(coupled))
        # Without its normalisation, the last layer is slower to reach large outputs. Atoms need no unit.
        unit = RewardUnit(10 if layer_norm == "inner" else 3) if standardize and not n_atoms else None
        self.returns: Returns = (
            Categorical(n_atoms, standardize)
            if n_atoms
            else Quantile(n_quantiles, unit)
            if n_quantiles
            else Scalar(loss == "huber", unit)
        )
        extractor = self.features_extractor = self.make_features_extractor()
        scales_inputs = standardize and type(extractor) in KNOWN_EXTRACTORS
        self.inputs = make_inputs(observation_space, extractor, normalize_images, scales_inputs)
        self._extractor_learns = any(True for _ in extractor.parameters())
        self.other_extractors = nn.ModuleList(
            copy.deepcopy(extractor) if identical_init else self.make_features_extractor()
            for _ in range(n_estimators - 1 if extractor.state_dict() and not shared_layers else 0)
        )
        self.feature_scales = nn.ModuleList(
            FeatureScale(observation_space, extractor.features_dim)
            for _ in self.extractors
            if standardize and not scales_inputs
        )

        n_features, n_cores = extractor.features_dim, 1 if shared_layers else n_estimators
        own_memory = make_memory(memory, observation_space, self.layout.dials, n_cores, width)
        self.recall = Recall(own_memory, n_features, n_cores, standardize) if own_memory else None
        n_summarized, n_hidden = (self.recall.n_summarized, self.recall.n_hidden) if self.recall else (0, 0)

        hidden: list[HiddenLayer] = []
        if isinstance(extractor, Convolutions):
            is_given = "features_dim" in self.features_extractor_kwargs
            hidden.append((width if width and not is_given else extractor.dense_width, nn.ReLU))
        self.net_arch = net_arch if net_arch is not None else [] if hidden else [width or USUAL_WIDTH] * 2
        hidden += [(size, activation_fn) for size in self.net_arch]
        n_inputs = n_features + n_summarized + n_hidden
        self.readout = (
            Chain(self.layout, self.returns, acting, n_estimators, last_width(n_inputs, hidden, dueling))
            if self.layout.is_chained
            else Readout(self.layout, self.returns, acting)
        )
        self.head = Head(
            n_inputs,
            hidden,
            self.readout.n_inputs,
            self.returns.size,
            n_estimators,
            self._count_shared(shared_layers, len(hidden)),
            dueling,
            shared_bias,
            noisy_sigma,
            layer_norm,
            bool(implicit_quantiles),
        )
        self.prior = None
        if prior_scale:
            head = Head(n_features + n_summarized, hidden, self.readout.n_inputs, 1, n_estimators)
            self.prior = Prior(self.make_features_extractor(), head, prior_scale, n_atoms)
        if identical_init:
            for layers in self.stacked_layers:
                copy_first_slice(layers)
        self.register_load_state_dict_pre_hook(_keep_inputs_of_format_2)

    @property
    def device(self) -> th.device:
        return self.head.output.bias.device

    @property
    def extractors(self) -> list[nn.Module]:
        """One for each estimator, or one for all."""
        return [self.features_extractor, *self.other_extractors]

    @property
    def stacked_layers(self) -> list[nn.Module]:
        """The parts that learn, and hold all estimators' weights along one axis."""
        return [*filter(None, (self.head, self.readout, self.recall and self.recall.core))]

    @property
    def is_plain(self) -> bool:
        """Any layer that we do not know may have modes, or state in Python."""
        return has_only_plain_layers(self)

    def make_features_extractor(self) -> BaseFeaturesExtractor:
        if self.features_extractor_class is NatureCNN:
            return NatureConvolutions(self.observation_space, **self.features_extractor_kwargs)  # type: ignore[arg-type]
        if self.features_extractor_class in KNOWN_EXTRACTORS:
            space = as_known_extractors_read(self.observation_space)
            return self.features_extractor_class(space, **self.features_extractor_kwargs)
        # The copy parts it from any module that the user passed in, and so from other estimators and models.
        return copy.deepcopy(super().make_features_extractor())

    def _count_shared(self, shared_layers: int | str, n_hidden: int) -> int:
        count = {"extractor": 0, "all": n_hidden}[shared_layers] if isinstance(shared_layers, str) else shared_layers
        if count > n_hidden:
            raise ValueError(f"shared_layers={shared_layers}, but the network has only {n_hidden} hidden layers.")
        if shared_layers and not count and not self._extractor_learns and not (self.recall and self.recall.core):
            raise ValueError(
                f"shared_layers={shared_layers!r} would share no weights in this network. Share a hidden layer, "
                "or pass shared_layers=0 for separate networks."
            )
        return count

    def outputs(self, obs: PyTorchObs, n_minibatches: int = 1, noise: Tensor | None = None) -> Tensor:
        """`[estimators, batch, actions, atoms]`, for the arguments of `run`."""
        return self.readout.outputs(self.run(obs, n_minibatches, noise, self.recalled(None)))

    def outputs_at(self, obs: PyTorchObs, memories: Tensor | None = None, noise: Tensor | None = None) -> Tensor:
        """The same, for rows that are not yet preprocessed."""
        return self.readout.outputs(self.run_on(obs, memories, noise))

    def run_on(self, obs: PyTorchObs, memories: Tensor | None = None, noise: Tensor | None = None) -> Pass:
        return self.run(self.preprocess(obs), 1, noise, self.recalled(memories))

    def run(self, obs: PyTorchObs, n_minibatches: int, noise: Tensor | None, recalled: Recalled | None) -> Pass:
        """
        :param obs: preprocessed rows that all estimators see, or one minibatch per estimator, laid end to end
        :param noise: `[estimators, 1 or batch, ...]` from `draw_noise`. None uses the mean weights and even levels.
        """
        head, features, state = self.head, self._features(obs, n_minibatches), None
        if recalled and self.recall:
            features, state = self.recall.join(features, recalled, n_minibatches)
        if head.dueling and features.requires_grad:
            # Both streams send a gradient back, so Wang et al. scale it by 1/√2. The value is unchanged.
            features = features.detach() + (features - features.detach()) * 0.5**0.5
        raw, hidden = head(features, n_minibatches, noise)
        if self.prior:
            raw = raw + self.prior(obs, recalled and recalled.summary, n_minibatches)
        return Pass(raw, hidden, state)

    def recalled(self, memories: Tensor | None) -> Recalled | None:
        if self.recall is None:
            return None
        if memories is None:
            raise ValueError("This network has memory, which the model carries. Call model.predict or model.q_values.")
        return self.recall(memories)

    def unroll(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each core's states before and after every step of the batch's windows."""
        assert self.recall and batch.window_memories is not None and batch.goes_on is not None
        features = self._features(self.preprocess(batch.window_observations), 1)
        return self.recall.unroll(features, batch.window_memories, batch.goes_on)

    def scale_outputs(self, factor: Tensor) -> None:
        self.head.scale_outputs(factor)
        self.readout.scale(factor)

    def as_tensors(self, obs: Rows) -> Rows:
        if obs is None:
            return None
        if isinstance(obs, dict):
            return {key: self.as_tensors(part) for key, part in obs.items()}
        device = self.device
        return th.as_tensor(obs if isinstance(obs, Tensor) else fit_for_device(obs, device), device=device)

    def preprocess(self, obs: Rows) -> PyTorchObs:
        return self.inputs(obs)

    def extract_features(self, obs: PyTorchObs, features_extractor: BaseFeaturesExtractor) -> Tensor:
        return extract(features_extractor, self.preprocess(obs))

    def _features(self, obs: PyTorchObs, n_minibatches: int) -> Tensor:
        extractors, scales = self.extractors, self.feature_scales

        def features(index: int, rows: PyTorchObs) -> Tensor:
            return scales[index](extractors[index], rows) if scales else extract(extractors[index], rows)

        if len(extractors) > 1:
            inputs = _split(obs, n_minibatches) if n_minibatches > 1 else [obs] * self.n_estimators
            return th.stack([features(index, rows) for index, rows in enumerate(inputs)])
        if n_minibatches > 1 and self.training:
            # Batch statistics would carry one estimator's minibatch into the other's gradient.
            return th.cat([features(0, rows) for rows in _split(obs, n_minibatches)]).unsqueeze(0)
        return features(0, obs).unsqueeze(0)

    def observe(self, batch: Batch) -> None:
        """Let the statistics of the inputs, or of a user's features, follow these observations."""
        batches: tuple[Rows, Rows] = batch.observations, batch.next_observations
        self.inputs.observe(*batches)
        scale: Any
        for extractor, scale in zip(self.extractors, self.feature_scales, strict=False):
            self.set_training_mode(False)
            scale.observe(extractor, *map(self.preprocess, batches))
        if self.recall and self.recall.summary and batch.memories is not None and batch.next_memories is not None:
            self.recall.summary.observe(th.cat([batch.memories, batch.next_memories]))

    @property
    def input_scales(self) -> list[nn.Module]:
        return [self.inputs, self.feature_scales, *filter(None, [self.recall and self.recall.summary])]

    def values(self, obs: PyTorchObs, noise: Tensor | None = None) -> Tensor:
        """The expected return of each output, `[estimators, batch, outputs]`."""
        return self.returns.mean(self.readout.acting_outputs(self.run_on(obs, None, noise), None))

    @th.no_grad()
    def scores(
        self,
        obs: PyTorchObs,
        noise: Tensor | None = None,
        memories: Tensor | None = None,
        legal: Tensor | None = None,
        members: Tensor | None = None,
    ) -> Tensor:
        """`[rows, outputs]`, of which the highest legal ones are the agent's choice.

        With a recurrent core, each row goes on with its new hidden state.
        """
        made = self.run_on(obs, memories, noise)
        scores = self.readout.scores(made, None if legal is None else legal[None], members)
        return scores if made.state is None else th.cat([scores, *made.state], 1)

    def forward(self, obs: PyTorchObs) -> Tensor:
        if self.n_estimators > 1 and th.is_grad_enabled() and IN_USERS_TRAIN.get():
            raise RuntimeError(
                "q_net(obs) is the mean of the estimators, and a loss on it would train them as one, which is plain "
                "DQN. Put your loss into an Objective, or build train() on training_batches() and learner.step_for()."
            )
        return self.action_values(self.values(obs).mean(0))

    def action_values(self, values: Tensor) -> Tensor:
        return self.layout.on(values.device).as_action_values(values)

    def draw_noise(self, rng: np.random.Generator, rows: int = 1) -> np.ndarray:
        """For one pass: the layers' noise, and then a level from each of equal strata for implicit quantiles."""
        normal = rng.standard_normal((self.n_estimators, rows, self.head.noise_size), dtype=np.float32)
        noise = np.copysign(np.sqrt(np.abs(normal)), normal)
        if not (count := self.head.n_levels):
            return noise
        levels = (np.arange(count) + rng.random(count)) / count
        return np.concatenate([noise, np.broadcast_to(levels, (*noise.shape[:2], count))], 2, dtype=np.float32)

    def levels_in(self, noise: Tensor | None) -> Tensor | None:
        return self.head.levels_in(noise)

    def set_training_mode(self, mode: bool) -> None:
        """Switching costs as much as a small forward pass, so plain layers stay in evaluation mode."""
        if not self.is_plain if mode else any(module.training for module in layers_of(self)):
            set_mode(self, mode)

    def set_loss(self, loss: str) -> None:
        assert isinstance(self.returns, Scalar)
        self.loss, self.returns.huber = loss, loss == "huber"

    def _predict(self, observation: PyTorchObs, deterministic: bool = True) -> Tensor:
        layout = self.layout.on(self.device)
        if layout.dials.is_nested:
            raise ValueError("A policy on its own cannot return Dict or Tuple actions. Call model.predict.")
        positions = layout.positions_of(layout.best(self.scores(observation))).cpu()
        actions = layout.dials.parts[0].on(positions.device).actions_of(positions)
        return actions.to(self.device) if self.device.type in DEVICES_WITH_FLOAT64 else actions

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return self._arguments | {"loss": self.loss, "acting": self.readout.acting}


PLAIN_LAYERS.add(QNetwork)
NETWORK_OPTIONS = tuple(inspect.getfullargspec(QNetwork).kwonlyargs)
"""The agent's options that the policy is built from."""


def _keep_inputs_of_format_2(network: QNetwork, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    """It standardised the inputs of a user's extractor. The weights tell, also after they are saved again."""
    if not network.feature_scales or any(key.startswith(f"{prefix}feature_scales.") for key in state):
        return
    inputs = make_inputs(network.observation_space, network.features_extractor, network.normalize_images, True)
    wanted = {*inputs.state_dict(prefix=f"{prefix}inputs."), *network.returns.state_dict(prefix=f"{prefix}returns.")}
    if wanted <= state.keys():
        network.inputs, network.feature_scales = inputs.to(network.device), nn.ModuleList()


def _split(obs: PyTorchObs, parts: int) -> list[PyTorchObs]:
    if isinstance(obs, dict):
        return [{key: rows.chunk(parts)[part] for key, rows in obs.items()} for part in range(parts)]
    return list(obs.chunk(parts))
