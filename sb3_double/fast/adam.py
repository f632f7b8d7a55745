"""A shorter way to torch's fused Adam kernel."""

from typing import Any

import torch as th

_ONE = th.ones(())


def step_if_plain_adam(optimizer: Any) -> bool:
    """Run the kernel on the optimizer's own state, if that is all that its `step` would do, and say if it was.

    The Python round the kernel costs four times as much as the kernel does on a small network.
    """
    if type(optimizer) is not th.optim.Adam or "step" in vars(optimizer) or len(optimizer.param_groups) > 1:
        return False
    group = optimizer.param_groups[0]
    parameters = group["params"]
    gradients = [parameter.grad for parameter in parameters]
    states = [optimizer.state.get(parameter, {}) for parameter in parameters]
    has_hooks = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
    is_plain = group["fused"] and not (has_hooks or group["amsgrad"] or group["weight_decay"] or group["maximize"])
    if not is_plain or not all(states) or any(gradient is None for gradient in gradients):
        return False
    steps = [state["step"] for state in states]
    if steps[0].is_cpu:
        th._foreach_add_(steps, _ONE, alpha=1)  # a plain 1 would be wrapped anew for each tensor
    else:
        th._foreach_add_(steps, 1)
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
