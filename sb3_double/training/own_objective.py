"""Builds the objective that the settings name, and stores what it has learned or been told."""

import contextlib
import inspect
import pkgutil
import zlib
from typing import Any

import cloudpickle
import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn

from sb3_double.learning.objective import Objective, Sizes
from sb3_double.learning.recordable import is_recordable
from sb3_double.networks.policies import MlpPolicy
from sb3_double.networks.seeding import DrawingFrom
from sb3_double.saving.codec import all_withheld
from sb3_double.settings import Settings
from sb3_double.validation import nearest_hint

_OF_EVERY_MODULE = vars(nn.Module()).keys()


class OwnObjective:
    """The objective's parameters have their own optimizer, so that the policy and its file are the usual ones."""

    def __init__(self, policy: MlpPolicy, settings: Settings, generator: np.random.Generator) -> None:
        self.module, self._seed = Objective(), 0
        self.optimizer: th.optim.Optimizer | None = None
        self._is_withheld = any(all_withheld([settings.objective, settings.objective_kwargs]))
        self._unopened: dict[str, Any] | None = None
        """The state of an objective that may not run, which saving passes on."""
        if settings.objective and not self._is_withheld:
            self._build(policy, settings, int(generator.integers(2**63)))

    def _build(self, policy: MlpPolicy, settings: Settings, seed: int) -> None:
        with DrawingFrom(seed):
            self.module = _construct(settings.objective, settings.objective_kwargs or {})
            self.module.build(_sizes(policy))
        _refuse_what_it_cannot_do(self.module, policy, settings)
        weights = list(self.module.to(policy.q_net.device).parameters())
        self.optimizer = policy.make_optimizer(weights, 0.0) if weights else None
        self._seed, self._at_first = seed, {name: _fingerprint(value) for name, value in self._contents().items()}

    def _contents(self) -> dict[str, Any]:
        attributes = {name: value for name, value in vars(self.module).items() if name not in _OF_EVERY_MODULE}
        return attributes | self.module.state_dict()

    def move_to(self, device: th.device) -> None:
        self.module.to(device)
        if self.optimizer:
            self.optimizer.load_state_dict(self.optimizer.state_dict())

    def state_dict(self) -> dict[str, Any] | None:
        if type(self.module) is Objective:
            return self._unopened
        contents = self._contents()
        changed = {
            name: value for name, value in contents.items() if _fingerprint(value) != self._at_first.get(name, 0)
        }
        return {
            "name": type(self.module).__name__,
            "seed": self._seed,
            "changed": changed,
            "optimizer": self.optimizer and self.optimizer.state_dict(),
        }

    def load_state_dict(self, state: Any, policy: MlpPolicy, settings: Settings, changes: dict[str, Any]) -> None:
        """The objective is built as it first was, or with new arguments, and then gets all that has changed since."""
        if self._is_withheld:
            self._unopened = state
            for withheld in all_withheld(state):
                withheld.is_kept = True  # it can run only where the objective itself is trusted
        if state is None or state["name"] != type(self.module).__name__ or self._is_withheld:
            return
        self._build(policy, settings, state["seed"])
        weights, new_arguments = self.module.state_dict(), changes.get("objective_kwargs") or {}
        for name, value in state["changed"].items():
            if any(all_withheld(value)):
                raise ValueError(f"The objective's {name} is a pickle. Load with trusted=True if you trust the file.")
            if name not in new_arguments:
                (weights if name in weights else vars(self.module))[name] = value
        self.module.load_state_dict(weights)
        if self.optimizer and state["optimizer"] and not changes.keys() & {"optimizer", "optimizer_kwargs"}:
            self.optimizer.load_state_dict(state["optimizer"])


def _fingerprint(value: Any) -> int | None:
    """Tells whether a value has changed, also in place. What cannot be stored, such as an open file, never has."""
    with contextlib.suppress(TypeError, cloudpickle.pickle.PicklingError):
        return zlib.crc32(cloudpickle.dumps(value.numpy(force=True) if isinstance(value, th.Tensor) else value))
    return None


def _construct(objective: Any, arguments: dict[str, Any]) -> Objective:
    try:
        kind = pkgutil.resolve_name(objective) if isinstance(objective, str) else objective
    except (ImportError, AttributeError) as error:
        raise ValueError(f"objective={objective!r} cannot be imported: {error}") from error
    if not (isinstance(kind, type) and issubclass(kind, Objective)):
        raise ValueError(f"objective={objective!r} is no subclass of sb3_double.Objective.")
    has_constructor = kind.__init__ is not nn.Module.__init__
    signature = inspect.signature(kind.__init__ if has_constructor else lambda self: None)
    try:
        signature.bind(None, **arguments)
    except TypeError as error:
        unknown = next((name for name in arguments if name not in signature.parameters), "")
        hint = nearest_hint(unknown, signature.parameters)
        raise TypeError(f"objective_kwargs do not fit {kind.__name__}: it {error}.{hint}") from None
    module = kind(**arguments)
    if "_modules" not in vars(module):
        raise TypeError(f"{kind.__name__}.__init__ must first call super().__init__().")
    return module


@th.no_grad()
def _sizes(policy: MlpPolicy) -> Sizes:
    network, space = policy.q_net, policy.observation_space

    def one_row(part: Any) -> Any:
        if isinstance(part, spaces.Dict):
            return {key: one_row(each) for key, each in part.items()}
        return (np.zeros(part.shape, part.dtype) + getattr(part, "start", 0))[None].astype(part.dtype)

    rows = network.preprocess(network.as_tensors(one_row(space)))
    shape = {key: part.shape[1:] for key, part in rows.items()} if isinstance(rows, dict) else rows.shape[1:]
    n_features = network.head.output.n_in * (2 if network.head.has_streams else 1)
    return Sizes(network.n_estimators, network.layout.n_outputs, n_features, shape)


def _refuse_what_it_cannot_do(module: Objective, policy: MlpPolicy, settings: Settings) -> None:
    name = type(module).__name__
    if policy.q_net.layout.n_branches > 1 and not vars(type(module)).get("supports_branches"):
        raise ValueError(
            f"With branching, q_values are each dial's values laid end to end, and {name} does not say that it "
            "expects this. Pass branching=False, or set supports_branches = True in the class."
        )
    if settings.compile and not is_recordable(module):
        raise ValueError(f"compile=True could freeze {name}'s Python code. It needs recordable = True in the class.")
