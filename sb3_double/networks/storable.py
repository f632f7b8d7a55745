"""`save` and `load` for a policy or a Q-network on its own."""

from collections.abc import Callable
from typing import ClassVar, Self

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.utils import get_device, obs_as_tensor

from sb3_double.learning.batch import DEVICES_WITH_FLOAT64
from sb3_double.learning.trees import Rows
from sb3_double.networks.nesting import as_flat_observation
from sb3_double.networks.rows import as_rows, require_known_classes
from sb3_double.networks.seeding import DrawingFrom
from sb3_double.saving.archive import File, reading, writing
from sb3_double.saving.classes import require_proper_classes


def fit_for_device(obs: Rows, device: th.device) -> Rows:
    """Without float64, if the device has none."""
    if device.type in DEVICES_WITH_FLOAT64:
        return obs
    if isinstance(obs, dict):
        return {key: fit_for_device(part, device) for key, part in obs.items()}
    return np.asarray(obs, np.float32) if np.asarray(obs).dtype == np.float64 else obs


def require_fitting(build: Callable[[], th.nn.Module], weights: dict[str, object]) -> None:
    """Compare the shapes without allocating anything: a few bytes of settings can ask for gigabytes."""
    try:
        with th.device("meta"):
            wanted = dict(build().named_parameters())
    except Exception as error:
        if "meta" not in str(error).lower():
            raise
        # A user's extractor needs values to be built.
        return
    for name, tensor in wanted.items():
        if getattr(weights.get(name), "shape", None) != tensor.shape:
            raise ValueError(f"The file's weights do not fit its settings, which need {name} of {list(tensor.shape)}.")


class StorablePolicy(BasePolicy):
    """SB3's versions unpickle, and write in place."""

    _file_kind: ClassVar[str]

    def obs_to_tensor(self, observation: object) -> tuple[PyTorchObs, bool]:
        if isinstance(self.observation_space, spaces.Dict):
            observation = as_flat_observation(observation, self.observation_space)
        elif isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
            self.predict(observation)  # type: ignore[arg-type]  # raises SB3's explanation of (obs, info)
        rows, is_batch = as_rows(fit_for_device(observation, self.device), self.observation_space)
        require_known_classes(rows, self.observation_space)
        return obs_as_tensor(rows, self.device), is_batch

    def save(self, path: File) -> None:
        with writing(path, "", self._file_kind) as archive:
            archive.values("data", self._get_constructor_parameters())
            archive.weights("weights", self.state_dict())

    @classmethod
    def load(cls, path: File, device: th.device | str = "auto", *, trusted: bool = False) -> Self:
        with reading(path, "", (cls._file_kind,), trusted) as archive:
            arguments, weights = archive.values("data"), archive.weights()["weights"]
        if not trusted:
            require_proper_classes(arguments)
        with DrawingFrom(0):
            require_fitting(lambda: cls(**arguments), weights)
            module = cls(**arguments)
        module.load_state_dict(weights)
        return module.to(get_device(device))
