"""The callback that keeps a run resumable."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from types import FrameType

from stable_baselines3.common.callbacks import BaseCallback

from sb3_double.agent.algorithm import ComposedDQN
from sb3_double.saving.archive import with_suffix
from sb3_double.saving.atomic import require_writable
from sb3_double.validation import whole


class ResumeCallback(BaseCallback):
    """Keeps one checkpoint up to date: every `save_freq` steps, when `learn` returns, and on SIGTERM or Ctrl-C.

    After the checkpoint, the signal has its usual effect.

    :param path: the checkpoint, for `load_checkpoint`. RL Zoo puts a relative path into the run's folder.
    :param save_freq: environment steps, summed over all environments
    """

    model: ComposedDQN

    def __init__(
        self, path: str | os.PathLike[str] = "checkpoint.zip", save_freq: int = 100_000, verbose: int = 0
    ) -> None:
        super().__init__(verbose)
        self.path, self.save_freq = path, whole("save_freq", save_freq, 1)
        self._signal: int | None = None
        self._saved_at = 0

    def _init_callback(self) -> None:
        if not isinstance(self.model, ComposedDQN):
            raise TypeError(f"ResumeCallback needs an agent of sb3_double, not {type(self.model).__name__}.")

    def _on_training_start(self) -> None:
        require_writable(with_suffix(self.path, ".zip"))
        self._signal, self._saved_at = None, self.model.num_timesteps
        self.model.while_learning.enter_context(self._saving_at_the_end())

    def _on_rollout_start(self) -> None:
        # Between an update and the next step, model and buffer agree.
        if self.model.num_timesteps // self.save_freq > self._saved_at // self.save_freq:
            self._save()

    def _on_step(self) -> bool:
        return self._signal is None

    def _save(self) -> None:
        self.model.save_checkpoint(self.path)
        self._saved_at = self.model.num_timesteps
        if self.verbose:
            print(f"Saved a checkpoint of step {self._saved_at} to {self.path}")

    def _save_unless_there_is_a_checkpoint(self) -> None:
        """An older one is surely good, and the error may have harmed the model."""
        if self.model.num_timesteps and not with_suffix(self.path, ".zip").exists():
            with contextlib.suppress(Exception):  # the first error is the one to report
                self._save()

    @contextlib.contextmanager
    def _saving_at_the_end(self) -> Iterator[None]:
        def stop_soon(number: int, frame: FrameType | None) -> None:
            self._signal = number
            signal.signal(signal.SIGINT, previous[signal.SIGINT])  # a second Ctrl-C does not wait

        is_main = threading.current_thread() is threading.main_thread()
        previous = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if is_main}
        for number, handler in previous.items():
            if handler != signal.SIG_IGN:
                signal.signal(number, stop_soon)
        try:
            try:
                yield
            except FloatingPointError:
                raise
            except Exception as error:
                # The signal also reaches the worker processes of a vector environment.
                if self._signal is None or not isinstance(error, EOFError | ConnectionError):
                    self._save_unless_there_is_a_checkpoint()
                    raise
            self._save()
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
        if self._signal is not None:
            signal.raise_signal(self._signal)
