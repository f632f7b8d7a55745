"""The keyword options that every agent takes beside the arguments of SB3's `DQN`."""

from typing import Any, Literal, TypedDict

import torch as th

from sb3_double.learning.targets import TargetRule


class Options(TypedDict, total=False):
    """
    :param n_estimators: 1 or 2; more for the `"maxmin"` rule or your own
    :param selector: the network, `"online"` or `"target"`, that picks the next action
    :param evaluator: the network, `"online"` or `"target"`, that values it
    :param target_rule: `"double"`, `"min_of_max"`, `"td3"`, `"maxmin"`, or your own function or its dotted name
    :param shared_layers: what the estimators share: 0 (nothing), `"extractor"`, n (the extractor and the first n
        hidden layers) or `"all"` (everything but the output layer)
    :param identical_init: whether the estimators start from the same weights
    :param shared_batch: whether the estimators learn from one minibatch, or each from its own
    :param partition: `"transition"` or `"episode"` gives each estimator its own part of the buffer
    :param loss: `"mse"` (default) or `"huber"`, for scalar values
    :param optimizer: a class in `torch.optim` by name, such as `"adam"` or `"rmsprop"`, or any optimizer class
    :param optimizer_kwargs: its arguments, without the learning rate
    :param dueling: `True` or `"mean"`, or `"max"`: what is subtracted from the advantages
    :param shared_bias: one output bias for all actions, as in the tuned Double DQN
    :param exploration_steps: steps over which ε falls, in place of `exploration_fraction`
    :param evaluation_eps: ε of `predict(deterministic=False)`; by default the current training ε, as in SB3
    :param prioritized: `True` or `"proportional"`, or `"rank"`
    :param priority_alpha: how strongly priorities count; 0.6, or 0.7 for ranks
    :param priority_beta: the importance weights' first exponent, which rises to 1; 0.4, or 0.5 for ranks
    :param priority_beta_steps: steps over which β rises; by default `exploration_steps` if you pass it, else the run
    :param n_atoms: learn a categorical return distribution on this many atoms
    :param v_min: the lowest atom; by default the range is derived from the warm-up's rewards
    :param v_max: the highest atom
    :param n_quantiles: learn this many quantiles of the return
    :param noisy: explore with noisy layers; ε then defaults to 0
    :param noisy_sigma: the noise's initial scale σ₀; 0.5
    :param action_masking: obey the environment's `action_masks()`
    :param compile: compile the update with torch; on a CPU this needs a C++ compiler
    :param eager: run every step through torch as written, for debugging; by default small networks repeat a recording
    :param precision: `"float32"` (default) or `"bfloat16"`, for the hidden layers during updates
    :param compress_frames: keep the buffer's frames compressed with LZ4
    """

    n_estimators: int
    selector: Literal["online", "target"]
    evaluator: Literal["online", "target"]
    target_rule: str | TargetRule
    shared_layers: int | Literal["extractor", "all"]
    identical_init: bool
    shared_batch: bool
    partition: Literal["transition", "episode"] | None
    loss: Literal["mse", "huber"] | None
    optimizer: str | type[th.optim.Optimizer] | None
    optimizer_kwargs: dict[str, Any] | None
    dueling: bool | Literal["mean", "max"]
    shared_bias: bool
    exploration_steps: int | None
    evaluation_eps: float | None
    prioritized: bool | Literal["proportional", "rank"]
    priority_alpha: float | None
    priority_beta: float | None
    priority_beta_steps: int | None
    n_atoms: int | None
    v_min: float | None
    v_max: float | None
    n_quantiles: int | None
    noisy: bool
    noisy_sigma: float | None
    action_masking: bool
    compile: bool
    eager: bool
    precision: Literal["float32", "bfloat16"]
    compress_frames: bool


NETWORK_OPTIONS = (
    "n_estimators",
    "shared_layers",
    "identical_init",
    "dueling",
    "shared_bias",
    "noisy_sigma",
    "n_atoms",
    "n_quantiles",
    "loss",
)
"""The options that the policy is built from."""
