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

from sb3_double.learning.actions import ActionLayout
from sb3_double.learning.batch import Batch
from sb3_double.learning.memory import Recalled
from sb3_double.learning.passes import Pass
from sb3_double.learning.returns import Categorical, Quantile, Returns, Scalar
from sb3_double.learning.standardization import RewardUnit
from sb3_double.networks.extractors import KNOWN_EXTRACTORS, Convolutions, NatureConvolutions, as_known_extractors_read
from sb3_double.networks.features import FeatureScale, extract
from sb3_double.networks.head import Head, HiddenLayer
from sb3_double.networks.inputs import make_inputs
from sb3_double.networks.layers import copy_first_slice, side_by_side
from sb3_double.networks.plain import PLAIN_LAYERS, has_only_plain_layers, layers_of, set_mode
from sb3_double.networks.recall import Gru, SummaryInput, make_memory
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
        self.n_estimators, self.layout = n_estimators, ActionLayout(action_space, bool(branching))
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
        self.memory = own = make_memory(memory, observation_space, self.layout, n_cores, width)
        self.summary = SummaryInput(own, standardize) if own and own.has_summary else None
        self.core = (
            Gru(n_cores, n_features + own.read_action.size, own.n_hidden // n_cores) if own and own.n_hidden else None
        )
        n_features += (self.summary.size if self.summary else 0) + (self.core.width if self.core else 0)

        hidden: list[HiddenLayer] = []
        if isinstance(extractor, Convolutions):
            is_given = "features_dim" in self.features_extractor_kwargs
            hidden.append((width if width and not is_given else extractor.dense_width, nn.ReLU))
        self.net_arch = net_arch if net_arch is not None else [] if hidden else [width or USUAL_WIDTH] * 2
        hidden += [(size, activation_fn) for size in self.net_arch]
        self.head = Head(
            n_features,
            hidden,
            self.layout.n_outputs,
            self.returns.size,
            n_estimators,
            self._count_shared(shared_layers, len(hidden)),
            dueling,
            shared_bias,
            noisy_sigma,
            layer_norm,
        )
        if identical_init:
            for layers in filter(None, (self.head, self.core)):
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
        if shared_layers and not count and not self._extractor_learns and not self.core:
            raise ValueError(
                f"shared_layers={shared_layers!r} would share no weights in this network. Share a hidden layer, "
                "or pass shared_layers=0 for separate networks."
            )
        return count

    def outputs(
        self, obs: PyTorchObs, n_minibatches: int = 1, noise: Tensor | None = None, recalled: Recalled | None = None
    ) -> Tensor:
        """`[estimators, batch, actions, atoms]`.

        :param obs: preprocessed rows that all estimators see, or one minibatch per estimator, laid end to end
        :param noise: `[estimators, 1 or batch, head.noise_size]`; None uses the mean weights
        """
        return self.outputs_of(self.run(obs, n_minibatches, noise, recalled))

    def outputs_at(self, obs: PyTorchObs, memories: Tensor | None = None, noise: Tensor | None = None) -> Tensor:
        """The same, for rows that are not yet preprocessed."""
        return self.outputs(self.preprocess(obs), 1, noise, self.recall(memories))

    def run(self, obs: PyTorchObs, n_minibatches: int, noise: Tensor | None, recalled: Recalled | None) -> Pass:
        head, features, state = self.head, self._features(obs, n_minibatches), None
        if recalled:
            parts = [features] if recalled.summary is None else [features, recalled.summary[None]]
            if self.core:
                state = self.core(self._core_inputs(features, recalled, n_minibatches), recalled.hidden)
                parts.append(state)
            features = side_by_side(parts, max(map(len, parts)), n_minibatches)
        if head.dueling and features.requires_grad:
            # Both streams send a gradient back, so Wang et al. scale it by 1/√2. The value is unchanged.
            features = features.detach() + (features - features.detach()) * 0.5**0.5
        raw, hidden = head(features, n_minibatches, noise)
        return Pass(raw, hidden, state)

    def outputs_of(self, made: Pass) -> Tensor:
        return self._expanded(made.raw)

    def recall(self, memories: Tensor | None, with_summary: bool = True) -> Recalled | None:
        if self.memory is None:
            return None
        if memories is None:
            raise ValueError("This network has memory, which the model carries. Call model.predict or model.q_values.")
        memory = self.memory.on(memories.device)
        recalled = Recalled(self.summary(memories) if self.summary and with_summary else None)
        if self.core is None:
            return recalled
        hidden = memories[:, memory.hidden].unflatten(1, (self.core.n_cores, -1)).transpose(0, 1)
        return recalled._replace(last_action=memory.last_action(memories), hidden=hidden)

    def unroll(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each core's states before and after every step of the batch's windows."""
        recalled = self.recall(batch.window_memories, with_summary=False)
        assert self.core and recalled and recalled.hidden is not None and batch.goes_on is not None
        features = self._features(self.preprocess(batch.window_observations), 1)
        return self.core.unroll(self._core_inputs(features, recalled, 1), recalled.hidden, batch.goes_on)

    def _core_inputs(self, features: Tensor, recalled: Recalled, n_minibatches: int) -> Tensor:
        assert self.core and recalled.last_action is not None
        return side_by_side([features, recalled.last_action[None]], self.core.n_cores, n_minibatches)

    def _expanded(self, raw: Tensor) -> Tensor:
        returns = self.returns
        if returns.bend is None or returns.unit is None or self.layout.n_branches == 1:
            return returns.expanded(raw)
        # Branches may drift apart by any offsets that cancel, and a bent scale would blow those up.
        layout = self.layout.on(raw.device)
        best = raw.detach()[:, :, layout.columns_of_dial].amax(3)
        return returns.expanded(best.mean(2, keepdim=True)) + returns.expanded(raw - best[:, :, layout.dial_of_column])

    def as_tensors(self, obs: Any) -> Any:
        if obs is None:
            return None
        if isinstance(obs, dict):
            return {key: self.as_tensors(part) for key, part in obs.items()}
        device = self.device
        return th.as_tensor(obs if isinstance(obs, Tensor) else fit_for_device(obs, device), device=device)

    def preprocess(self, obs: Any) -> PyTorchObs:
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
        batches: Any = batch.observations, batch.next_observations
        self.inputs.observe(*batches)
        scale: Any
        for extractor, scale in zip(self.extractors, self.feature_scales, strict=False):
            self.set_training_mode(False)
            scale.observe(extractor, *map(self.preprocess, batches))
        if self.summary and batch.memories is not None and batch.next_memories is not None:
            self.summary.observe(th.cat([batch.memories, batch.next_memories]))

    @property
    def input_scales(self) -> list[nn.Module]:
        return [self.inputs, self.feature_scales, *filter(None, [self.summary])]

    def values(self, obs: PyTorchObs, noise: Tensor | None = None) -> Tensor:
        """The expected return of each output, `[estimators, batch, outputs]`."""
        return self.returns.mean(self.outputs_at(obs, None, noise))

    @th.no_grad()
    def scores(self, obs: PyTorchObs, noise: Tensor | None = None, memories: Tensor | None = None) -> Tensor:
        """`[rows, outputs]`: the sum of the estimators' values, which ranks the actions as their mean does.

        With a recurrent core, each row goes on with its new hidden state.
        """
        made = self.run(self.preprocess(obs), 1, noise, self.recall(memories))
        values = self.returns.mean(self.outputs_of(made))
        scores = values[0] if len(values) == 1 else values.sum(0)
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
        normal = rng.standard_normal((self.n_estimators, rows, self.head.noise_size), dtype=np.float32)
        return np.copysign(np.sqrt(np.abs(normal)), normal)

    def set_training_mode(self, mode: bool) -> None:
        """Switching costs as much as a small forward pass, so plain layers stay in evaluation mode."""
        if not self.is_plain if mode else any(module.training for module in layers_of(self)):
            set_mode(self, mode)

    def set_loss(self, loss: str) -> None:
        assert isinstance(self.returns, Scalar)
        self.loss, self.returns.huber = loss, loss == "huber"

    def _predict(self, observation: PyTorchObs, deterministic: bool = True) -> Tensor:
        layout = self.layout.on(self.device)
        return layout.action_of(layout.best(self.scores(observation)))

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return self._arguments | {"loss": self.loss}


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


def _split(obs: PyTorchObs, parts: int) -> list[Any]:
    if isinstance(obs, dict):
        return [{key: rows.chunk(parts)[part] for key, rows in obs.items()} for part in range(parts)]
    return list(obs.chunk(parts))
