"""`save` and `load` for a policy or a Q-network on its own."""

from typing import ClassVar, Self

import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.utils import get_device

from sb3_double.saving.archive import File, reading, writing
from sb3_double.saving.classes import require_proper_classes
from sb3_double.saving.codec import refuse_withheld


class StorablePolicy(BasePolicy):
    """SB3's versions unpickle, and write in place."""

    _file_kind: ClassVar[str]

    def save(self, path: File) -> None:
        with writing(path, "", self._file_kind) as archive:
            archive.values("data", self._get_constructor_parameters())
            archive.weights("weights", self.state_dict())

    @classmethod
    def load(cls, path: File, device: th.device | str = "auto", *, trusted: bool = False) -> Self:
        with reading(path, "", (cls._file_kind,), trusted) as archive:
            arguments, weights = archive.values("data"), archive.weights()["weights"]
        for name, value in arguments.items():
            refuse_withheld(name, value)
        if not trusted:
            require_proper_classes(arguments)
        with th.random.fork_rng(devices=[]):
            module = cls(**arguments)
        module.load_state_dict(weights)
        return module.to(get_device(device))
