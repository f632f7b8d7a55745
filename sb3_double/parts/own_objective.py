"""Builds the objective that the settings name, and stores what it has learned or been told."""

import contextlib
import inspect
import pickle
import pkgutil
import warnings

import cloudpickle
import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn

from sb3_double.learning.objective import Objective, Sizes
from sb3_double.learning.recordable import is_recordable
from sb3_double.networks.policies import MlpPolicy
from sb3_double.networks.seeding import DrawingFrom
from sb3_double.parts.generators import Generators
from sb3_double.parts.run import Run
from sb3_double.saving.codec import all_withheld
from sb3_double.settings import Settings, Values
from sb3_double.validation import nearest_hint

_OF_EVERY_MODULE = vars(nn.Module()).keys()


class OwnObjective:
    """The objective's parameters have their own optimizer, so that the policy and its file are the usual ones."""

    def __init__(self, policy: MlpPolicy, run: Run, generators: Generators) -> None:
        self.policy, self.run = policy, run
        self.module, self._seed = Objective(), 0
        self.optimizer: th.optim.Optimizer | None = None
        if run.settings.objective:
            self._start(generators.draw_seed())

    def _start(self, seed: int) -> None:
        self._seed = seed
        self.module = self._build(self.run.settings.objective_kwargs)
        _refuse_what_it_cannot_do(self.module, self.policy, self.run.settings)
        weights = list(self.module.to(self.policy.q_net.device).parameters())
        self.optimizer = self.policy.make_optimizer(weights, 0.0) if weights else None

    def _build(self, arguments: Values | None) -> Objective:
        with DrawingFrom(self._seed):
            module = _construct(self.run.settings.objective, arguments or {})
            module.build(_sizes(self.policy))
        return module

    def state_dict(self) -> Values | None:
        if type(self.module) is Objective:
            return None
        return {
            "name": type(self.module).__name__,
            "seed": self._seed,
            "contents": {name: value for name, value in _contents(self.module).items() if _can_be_stored(value)},
            "optimizer": self.optimizer and self.optimizer.state_dict(),
        }

    def load_state_dict(self, state: Values, old_arguments: Values | None, new_arguments: Values | None) -> None:
        """New arguments reach the attributes of their names, and whatever is still as the old ones built it."""
        if state["name"] != type(self.module).__name__:
            return
        self._start(state["seed"])
        contents, weights = state["contents"], self.module.state_dict()
        if new_arguments:
            at_first = {} if any(all_withheld(old_arguments)) else _contents(self._build(old_arguments).cpu())
            contents = {
                name: value
                for name, value in contents.items()
                if name not in new_arguments and not (name in at_first and np.array_equal(value, at_first[name]))
            }
        for name, value in contents.items():
            if not any(all_withheld(value)):
                (weights if name in weights else vars(self.module))[name] = value
            elif not hasattr(self.module, name):
                raise ValueError(f"The objective's {name} is a pickle. Load with trusted=True if you trust the file.")
            elif not callable(getattr(self.module, name)):  # a function is code of the class that the user has named
                warnings.warn(
                    f"The objective's {name} is a pickle, so without trusted=True it starts afresh.", stacklevel=5
                )
        self.module.load_state_dict(weights)
        if self.optimizer and state["optimizer"]:
            self.optimizer.load_state_dict(state["optimizer"])


def _contents(module: Objective) -> Values:
    return {name: value for name, value in vars(module).items() if name not in _OF_EVERY_MODULE} | module.state_dict()


def _can_be_stored(value: object) -> bool:
    """An open file cannot, and the constructor opens it again."""
    with contextlib.suppress(TypeError, pickle.PicklingError):
        return bool(cloudpickle.dumps(value))
    return False


def _construct(objective: type[Objective] | str, arguments: Values) -> Objective:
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

    def one_row(part: spaces.Space) -> np.ndarray | Values:
        if isinstance(part, spaces.Dict):
            return {key: one_row(each) for key, each in part.items()}
        return (np.zeros(part.shape or (), part.dtype) + getattr(part, "start", 0))[None].astype(part.dtype)

    rows = network.preprocess(network.as_tensors(one_row(space)))
    shape = {key: part.shape[1:] for key, part in rows.items()} if isinstance(rows, dict) else rows.shape[1:]
    return Sizes(network.n_estimators, network.layout.n_outputs, network.head.n_features, shape)


def _refuse_what_it_cannot_do(module: Objective, policy: MlpPolicy, settings: Settings) -> None:
    name = type(module).__name__
    if policy.q_net.layout.n_branches > 1 and not vars(type(module)).get("supports_branches"):
        raise ValueError(
            f"With branching, q_values are each dial's values laid end to end, and {name} does not say that it "
            "expects this. Pass branching=False, or set supports_branches = True in the class."
        )
    if settings.compile and not is_recordable(module):
        raise ValueError(f"compile=True could freeze {name}'s Python code. It needs recordable = True in the class.")
