"""A shorter way to torch's fused Adam kernel. The Python round it costs four times the kernel on a small network."""

import functools
from collections.abc import Callable

import torch as th
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

_ONE = th.ones(())


def step_if_plain_adam(optimizer: th.optim.Optimizer) -> bool:
    """Run the kernel on the optimizer's own state, if that is all that its `step` would do, and say if it was."""
    if _global_optimizer_pre_hooks or _global_optimizer_post_hooks:
        return False
    return type(optimizer) is th.optim.Adam and _equals(type(optimizer).step) and _step(optimizer)


@functools.cache
def _equals(torchs_step: Callable[..., object]) -> bool:
    """Whether this torch, with this `step`, still does what the shortcut does."""
    if not torchs_step.__module__.startswith("torch."):
        return False
    weights = [th.arange(3.0), th.arange(3.0)]
    plain, quick = (th.optim.Adam([weight], 0.1, (0.5, 0.7), 0.2, fused=True) for weight in weights)
    try:
        for step in (quick.step, functools.partial(_step, quick)):
            for weight in weights:
                weight.grad = weight - 0.5
            plain.step()
            step()
    except Exception:
        return False
    return th.equal(*weights)


@functools.cache
def _plain_options() -> dict[str, object]:
    """All that the shortcut does not pass on must be at torch's defaults, also any option that a later torch adds."""
    defaults = th.optim.Adam([th.zeros(1)], fused=True).defaults
    return {name: value for name, value in defaults.items() if name not in ("lr", "betas", "eps")}


def _step(optimizer: th.optim.Optimizer) -> bool:
    if "step" in vars(optimizer) or len(optimizer.param_groups) > 1:
        return False
    group = optimizer.param_groups[0]
    parameters = group["params"]
    gradients = [parameter.grad for parameter in parameters]
    states = [optimizer.state.get(parameter, {}) for parameter in parameters]
    has_hooks = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
    is_plain = not has_hooks and _plain_options().items() <= group.items()
    if not is_plain or not all(states) or any(gradient is None for gradient in gradients):
        return False
    steps = [state["step"] for state in states]
    if not steps[0].is_cpu:
        return False
    th._foreach_add_(steps, _ONE, alpha=1)  # a plain 1 would be wrapped anew for each tensor
    th._fused_adam_(
        parameters,
        gradients,
        [state["exp_avg"] for state in states],
        [state["exp_avg_sq"] for state in states],
        [],
        steps,
        lr=group["lr"],
        beta1=group["betas"][0],
        beta2=group["betas"][1],
        weight_decay=0.0,
        eps=group["eps"],
        amsgrad=False,
        maximize=False,
    )
    return True
