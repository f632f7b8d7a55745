"""Watches a subclass's own `train`, which written in SB3's usual way would pass the agent's options by."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

from sb3_double.agent.attributes import StockAttributes
from sb3_double.networks.q_network import IN_USERS_TRAIN

_NEED_OUR_BATCHES = (
    *("standardize", "prioritized", "partition", "action_masking", "n_atoms", "n_quantiles", "noisy"),
    *("objective", "conservative", "branching"),
)


def watched(train: Callable[..., Any]) -> Callable[..., Any]:
    if hasattr(train, "is_watched"):
        return train

    @functools.wraps(train)
    def watched_train(model: StockAttributes, *args: object, **kwargs: object) -> object:
        n_batches, n_updates, token = model.learner.n_batches, model.parts.run.n_updates, IN_USERS_TRAIN.set(True)
        try:
            result = train(model, *args, **kwargs)
        finally:
            IN_USERS_TRAIN.reset(token)
        unused = [name for name in _NEED_OUR_BATCHES if getattr(model.settings, name)]
        if unused and model.learner.n_batches == n_batches and model.parts.run.n_updates > n_updates:
            warnings.warn(
                f"{type(model).__name__}.train draws its own batches, so it goes without {', '.join(unused)}. "
                "Loop over training_batches(), or put your loss into an Objective.",
                stacklevel=2,
            )
        return result

    vars(watched_train)["is_watched"] = True
    return watched_train
