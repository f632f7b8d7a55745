"""Every argument of the agents, declared once. Checks, `help()`, the manual's table and files follow from here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypedDict, get_type_hints

import numpy as np
import torch as th
from pydantic import AfterValidator, BeforeValidator, Field
from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit

from sb3_double.learning.acting import WAYS, Acting
from sb3_double.learning.dials import MOST_POSITIONS
from sb3_double.learning.objective import Objective
from sb3_double.learning.targets import RULES, TargetRule
from sb3_double.validation import Flag, Real, Whole, nearest_hint, read, to_number

OPTIMIZERS = {
    name.lower(): kind
    for name, kind in vars(th.optim).items()
    # These need a closure, sparse gradients or matrices only, or are abstract.
    if isinstance(kind, type) and name not in ("Optimizer", "LBFGS", "SparseAdam", "Muon")
}


@dataclass(frozen=True, eq=False)
class Option:
    """
    :param default: unless a preset or a rule in `settings/defaults.py` has another
    :param change: `"live"` if the agent reads it at each use, `"on load"` if the agent is built from it, and
        `"never"` if the weights depend on it
    :param needs: the option without which this one means nothing
    :param suits: the options that its value was meant for. It does not outlast a change of one of them.
    :param restarts: the ramps of the run that start again when it is given anew
    """

    default: object
    description: str = ""
    change: Literal["live", "on load", "never"] = "live"
    needs: str | None = None
    suits: tuple[str, ...] = ()
    restarts: tuple[Literal["exploration", "rate"], ...] = ()


def _true_means(kind: str) -> BeforeValidator:
    return BeforeValidator(lambda value: value if isinstance(value, str) else kind if value == 1 else value or False)


def _known_function(built_in: Mapping[str, object]) -> AfterValidator:
    def check(value: object) -> object:
        if isinstance(value, str) and value not in built_in and "." not in value:
            raise ValueError(f"one of {', '.join(map(repr, built_in))}, a function, or a function's dotted name")
        return next((name for name, function in built_in.items() if function is value), value)

    return AfterValidator(check)


def _objective_class(objective: object) -> object:
    is_name = isinstance(objective, str) and "." in objective
    if not (objective is None or is_name or (isinstance(objective, type) and issubclass(objective, Objective))):
        raise ValueError("a subclass of Objective or its dotted name, with its settings in objective_kwargs")
    return objective


def _known_optimizer(optimizer: object) -> object:
    if isinstance(optimizer, str) and (optimizer := optimizer.lower()) not in OPTIMIZERS:
        raise ValueError(f"one of {', '.join(map(repr, OPTIMIZERS))}, or a class")
    return optimizer


def _train_freq(value: object) -> TrainFreq:
    frequency, unit = value if isinstance(value, tuple | list) and len(value) == 2 else (value, "step")
    unit = read("The unit of the `train_freq`", getattr(unit, "value", unit), Literal["step", "episode"])
    return TrainFreq(read("train_freq", frequency, Count), TrainFrequencyUnit(unit))


def _as_list(value: object) -> object:
    return (
        value.ravel().tolist() if isinstance(value, np.ndarray) else list(value) if isinstance(value, tuple) else value
    )


def _own_containers(value: object) -> object:
    """A later edit of the caller's dict or list must not reach the agent."""
    if type(value) is dict:
        return {key: _own_containers(item) for key, item in value.items()}
    return [_own_containers(item) for item in value] if type(value) is list else value


Count = Annotated[Whole, Field(ge=1)]
BinCount = Annotated[Whole, Field(ge=2, le=MOST_POSITIONS)]
Fraction = Annotated[Real, Field(ge=0, le=1)]
Finite = Annotated[Real, Field(allow_inf_nan=False)]
Network = Literal["online", "target"]
Keywords = Annotated[dict[str, Any], BeforeValidator(lambda value: {} if value is None else _own_containers(value))]

_OF_EPSILON = "exploration_initial_eps", "exploration_final_eps", "exploration_fraction", "exploration_steps"


class _StockArguments(TypedDict):
    """The arguments of SB3's `DQN`, which SB3 describes."""

    learning_rate: Annotated[Annotated[Finite, Field(ge=0)] | Callable[[float], float], Option(2e-3)]
    buffer_size: Annotated[Count, Option(10_000, change="on load")]
    learning_starts: Annotated[Whole, Field(ge=0), Option(1_000)]
    batch_size: Annotated[Count, Option(64)]
    tau: Annotated[Fraction, Option(1.0)]
    gamma: Annotated[Fraction, Option(0.99)]
    train_freq: Annotated[Any, AfterValidator(_train_freq), Option(4)]
    gradient_steps: Annotated[Whole, Field(ge=-1), Option(1)]
    replay_buffer_class: Annotated[type | None, Option(None, change="on load")]
    replay_buffer_kwargs: Annotated[Keywords, Option({}, change="on load")]
    optimize_memory_usage: Annotated[Flag, Option(False, change="on load")]
    n_steps: Annotated[Count, Option(1)]
    target_update_interval: Annotated[Count, Option(250)]
    exploration_fraction: Annotated[Fraction, Option(0.2, restarts=("exploration",))]
    exploration_initial_eps: Annotated[Fraction, Option(1.0, restarts=("exploration",))]
    exploration_final_eps: Annotated[Fraction, Option(0.05)]
    max_grad_norm: Annotated[Real, Field(gt=0), Option(10.0)]
    stats_window_size: Annotated[Count, Option(100, change="on load")]
    tensorboard_log: Annotated[Any, Option(None)]
    policy_kwargs: Annotated[Keywords, Option({}, change="never")]
    verbose: Annotated[Any, Option(0)]
    seed: Annotated[Annotated[Whole, Field(ge=0, lt=2**32)] | None, Option(None)]


class Options(TypedDict, total=False):
    """The keyword options that every agent takes beside the arguments of SB3's `DQN`."""

    standardize: Annotated[Flag, Option(True, "Learns alike in any units of observations and rewards.", "never")]
    layer_norm: Annotated[
        Flag | Literal["inner"],
        Option(
            True,
            "Normalises the hidden dense layers. `'inner'`, the default for most `Box` vectors, spares the last.",
            "never",
        ),
    ]
    width: Annotated[
        Count | None,
        Option(None, "The dense layers' width, unless `policy_kwargs` sets it.", "never"),
    ]
    memory: Annotated[
        Literal[False, True, "summary", "gru", "both"],
        BeforeValidator(lambda value: False if value is None else value),
        Option(False, "Remembers the episode by `'summary'`, `'gru'` or `'both'`. True picks one.", "never"),
    ]
    memory_window: Annotated[
        Annotated[Count, Field(le=1_000)] | None,
        Option(None, "The steps that a GRU learns from at a time: 32.", needs="memory"),
    ]
    n_estimators: Annotated[Count, Option(1, "The number of Q-functions.", "never")]
    selector: Annotated[Network, Option("target", "The network that picks the next action: `'online'` or `'target'`.")]
    evaluator: Annotated[Network, Option("target", "The network that values that action.")]
    target_rule: Annotated[
        str | TargetRule,
        _known_function(RULES),
        Option(
            "double",
            "`'double'`, `'own'`, `'min_of_max'`, `'td3'`, `'maxmin'`, `'redq'`, or your function.",
        ),
    ]
    acting: Annotated[
        str | Acting,
        _known_function(WAYS),
        Option("mean", "How estimators choose: `'mean'`, `'min'`, `'vote'`, `'ucb'`, `'episode'`, or your function."),
    ]
    n_targets: Annotated[
        Annotated[Count, Field(le=100)], Option(1, "The target is the mean of so many last copies.", "never")
    ]
    bootstrap_probability: Annotated[
        Annotated[Fraction, Field(gt=0)], Option(1.0, "The chance that a transition is among an estimator's data.")
    ]
    one_learner: Annotated[Flag, Option(False, "Each update trains one random estimator.")]
    prior_scale: Annotated[
        Annotated[Finite, Field(ge=0)] | None,
        Option(None, "Adds a fixed random network, times this, to each estimator.", "never"),
    ]
    objective: Annotated[
        Any,
        AfterValidator(_objective_class),
        Option(None, "Your subclass of `Objective`, or its dotted name.", "on load"),
    ]
    objective_kwargs: Annotated[
        Keywords | None, Option(None, "The arguments of your objective.", "on load", needs="objective")
    ]
    conservative: Annotated[
        Annotated[Finite, Field(ge=0)] | None,
        Option(None, "The weight of conservative Q-learning's penalty."),
    ]
    shared_layers: Annotated[
        Annotated[Whole, Field(ge=0)] | Literal["extractor", "all"],
        Option(0, "Estimators share `'all'`, the `'extractor'`, or that and so many layers.", "never"),
    ]
    identical_init: Annotated[Flag, Option(False, "The estimators start from the same weights.", "on load")]
    shared_batch: Annotated[Flag, Option(False, "The estimators learn from one minibatch.", "on load")]
    partition: Annotated[
        Literal["transition", "episode"] | None,
        Option(None, "Divides the buffer among the estimators, by `'transition'` or `'episode'`.", "on load"),
    ]
    loss: Annotated[
        Literal["mse", "huber"] | None,
        Option(None, "For scalar values: `'mse'` if unset, or `'huber'`, which underweights rare large rewards."),
    ]
    optimizer: Annotated[
        str | Callable[..., th.optim.Optimizer] | None,
        AfterValidator(_known_optimizer),
        Option(None, "A class or a name from `torch.optim`, in place of Adam.", "on load"),
    ]
    optimizer_kwargs: Annotated[
        dict[str, Annotated[Any, BeforeValidator(to_number)]] | None,
        Option(None, "The optimizer's arguments, without the learning rate.", "on load", suits=("optimizer",)),
    ]
    weight_decay: Annotated[
        Annotated[Finite, Field(ge=0)],
        Option(0.0, "As in AdamW, with any optimizer. It replaces the optimizer's own default."),
    ]
    dueling: Annotated[
        Literal[False, True, "mean", "max"],
        _true_means("mean"),
        Option(
            False, "Q = V + A − mean(A), or with `'max'` − max(A). The extractor's gradient is scaled by 1/√2.", "never"
        ),
    ]
    branching: Annotated[
        Flag | None,
        Option(None, "Gives each dimension of an action its own outputs.", "never"),
    ]
    coupled: Annotated[
        Flag | None,
        Option(None, "A branch's values depend on the branches before it.", "never"),
    ]
    bins: Annotated[
        Annotated[BinCount | Annotated[list[BinCount], Field(min_length=1)], BeforeValidator(_as_list)] | None,
        Option(None, "The positions into which continuous actions are cut.", "never"),
    ]
    shared_bias: Annotated[Flag, Option(False, "One output bias for all actions, as in tuned Double DQN.", "never")]
    learning_rate_steps: Annotated[
        Count | None,
        Option(
            None,
            "The steps over which the rate falls to a fortieth.",
            restarts=("rate",),
        ),
    ]
    updates_per_step: Annotated[
        Annotated[Finite, Field(ge=0.001, le=1000)],
        Option(0.25, "Replaces `train_freq` and `gradient_steps`, for any number of environments."),
    ]
    greedy_returns: Annotated[Flag, Option(False, "Ends each n-step window before the next exploring action.")]
    gamma_candidates: Annotated[
        Annotated[list[Fraction], BeforeValidator(_as_list), Field(min_length=2, max_length=8)] | None,
        Option(None, "A list from which the agent chooses `gamma`."),
    ]
    buffer_fraction: Annotated[
        Annotated[Fraction, Field(gt=0)],
        Option(1.0, "The share of the run that the buffer holds, if `buffer_size` is unset.", "on load"),
    ]
    exploration_steps: Annotated[
        Count | None,
        Option(
            None, "The steps over which ε falls, in place of `exploration_fraction`.", restarts=("exploration", "rate")
        ),
    ]
    exploration_max_steps: Annotated[
        Count | None,
        Option(None, "Limits the steps that `exploration_fraction` stands for.", restarts=("exploration",)),
    ]
    exploration_schedule: Annotated[
        Callable[[float], float] | None,
        Option(None, "Your own ε, as a function of the progress that remains.", suits=_OF_EPSILON),
    ]
    longest_hold: Annotated[
        Annotated[Count, Field(le=100_000)],
        Option(1, "Repeats each random action for up to so many steps."),
    ]
    end_stuck_holds: Annotated[Flag, Option(False, "Ends a hold at a step that leaves the observation as it was.")]
    explore_until_reward: Annotated[Flag, Option(False, "Acts at random until the first reward that is not 0.")]
    evaluation_eps: Annotated[
        Fraction | None, Option(None, "The ε of `predict(deterministic=False)`, in place of training's.")
    ]
    prioritized: Annotated[
        Literal[False, True, "proportional", "rank"],
        _true_means("proportional"),
        Option(False, "Replays large errors more often: `'proportional'`, which True means, or `'rank'`.", "on load"),
    ]
    priority_alpha: Annotated[
        Fraction | None,
        Option(
            None, "How strongly priorities count: 0.6, or 0.7 for ranks.", needs="prioritized", suits=("prioritized",)
        ),
    ]
    priority_beta: Annotated[
        Fraction | None,
        Option(
            None, "The importance weights' first β: 0.4, or 0.5 for ranks.", needs="prioritized", suits=("prioritized",)
        ),
    ]
    priority_beta_steps: Annotated[
        Count | None,
        Option(None, "The steps over which β rises to 1: your `exploration_steps`, or the run.", needs="prioritized"),
    ]
    n_atoms: Annotated[
        Annotated[Whole, Field(ge=2)] | None,
        Option(None, "Learns the return's distribution on so many atoms.", "never"),
    ]
    v_min: Annotated[Finite | None, Option(None, "Fixes the lowest atom.", "on load", needs="n_atoms")]
    v_max: Annotated[Finite | None, Option(None, "Fixes the highest atom.", "on load", needs="n_atoms")]
    n_quantiles: Annotated[Count | None, Option(None, "Learns this many quantiles of the return.", "never")]
    implicit_quantiles: Annotated[
        Flag | None, Option(None, "Draws the quantiles' levels anew for each pass.", "never", needs="n_quantiles")
    ]
    noisy: Annotated[Flag, Option(False, "Explores with noise in the dense layers. ε then defaults to 0.", "never")]
    noisy_sigma: Annotated[
        Annotated[Finite, Field(gt=0)] | None, Option(None, "The noise's first scale σ₀: 0.5.", "never", needs="noisy")
    ]
    action_masking: Annotated[
        Flag | None,
        Option(False, "Takes only legal actions. Most masks switch it on.", "on load"),
    ]
    overlap: Annotated[Flag, Option(False, "Updates while environments in other processes or threads take their step.")]
    compile: Annotated[Flag, Option(False, "Compiles the update with torch. On a CPU this needs a C++ compiler.")]
    eager: Annotated[Flag, Option(False, "Switches the fast path off, as for a debugger.")]
    precision: Annotated[
        Literal["float32", "bfloat16", "auto"],
        Option("float32", "The hidden layers' type in updates: `'bfloat16'`, or `'auto'` for it where it is faster."),
    ]
    compress_frames: Annotated[Flag, Option(False, "Keeps the buffer's frames compressed with LZ4.", "on load")]


TYPES = get_type_hints(_StockArguments, include_extras=True) | get_type_hints(Options, include_extras=True)
OPTIONS: dict[str, Option] = {name: kind.__metadata__[-1] for name, kind in TYPES.items()}
NAMES = tuple(OPTIONS)
_OFF: dict[str, object] = {name: None if option.default is None else False for name, option in OPTIONS.items()}
_OFF |= {"branching": False, "coupled": False, "conservative": 0.0}  # here None means a choice of ours


def read_option(name: str, value: object) -> Any:  # each option has its own type
    """The value as its declared type. False switches off what None does."""
    if name not in OPTIONS:
        raise TypeError(f"Unknown argument {name!r}.{nearest_hint(name, NAMES)}")
    return read(name, _OFF[name] if value is False else value, TYPES[name])


def is_real_option(name: str) -> bool:
    """Whether it takes numbers between whole ones, so that a search from 0 to 1 has more than two choices."""
    try:
        return read(name, "0.5", TYPES[name]) == 0.5
    except (KeyError, ValueError):
        return False


def described() -> str:
    """The options as the lines of a docstring."""
    return "".join(
        f"\n        :param {name}: {option.description}" + ("" if option.default is None else f" ({option.default!r})")
        for name, option in OPTIONS.items()
        if option.description
    )
