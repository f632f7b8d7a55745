"""State that a module gains only once the data calls for it."""

from torch import Tensor, nn


class WithOptionalBuffers(nn.Module):
    """Each buffer in `optional` is None until it is set. Until then it costs no time, and no state dict has it."""

    def __init__(self, *optional: str) -> None:
        super().__init__()
        self.optional = optional
        for name in optional:
            self.register_buffer(name, None)
        self.register_load_state_dict_pre_hook(_match_buffers)


def _match_buffers(module: WithOptionalBuffers, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    if not any(key.startswith(prefix) for key in state):  # only other modules are being loaded
        return
    _match(module, state, prefix)


def _match(module: WithOptionalBuffers, state: dict[str, Tensor], prefix: str) -> None:
    for name, child in module.named_children():
        if isinstance(child, WithOptionalBuffers):  # it may have no other buffers, which would call its own hook
            _match(child, state, f"{prefix}{name}.")
    for name in module.optional:
        stored, present = state.get(prefix + name), getattr(module, name)
        if stored is None:
            setattr(module, name, None)
        elif present is None:
            setattr(module, name, stored.to(next(module.buffers(), stored).device, copy=True))
