"""Says at once when this machine cannot give what `compile` or `precision` asks for."""

import os
import shutil
import sys
import warnings

import torch as th

# Below this size of layer, casting costs more than bfloat16 saves.
_SMALLEST_BFLOAT16_LAYER = 500_000


def require_compiler(device: th.device) -> None:
    compiler = os.environ.get("CXX") or {"win32": "cl", "darwin": "clang++"}.get(sys.platform, "g++")
    if device.type == "cpu" and shutil.which(compiler) is None:
        raise RuntimeError(
            f"compile=True needs a C++ compiler, and {compiler!r} was not found. "
            "Install one, name it in the CXX environment variable, or pass compile=False."
        )


def warn_if_bfloat16_is_slower(network: th.nn.Module, device: th.device) -> None:
    if device.type == "cuda":
        is_native = th.cuda.is_bf16_supported(including_emulation=False)
    elif not hasattr(th.cpu, "get_capabilities"):  # torch can tell only from 2.11 on
        is_native = True
    else:
        is_native = any(th.cpu.get_capabilities().get(flag) for flag in ("avx512_bf16", "amx_bf16", "bf16"))
    if not is_native:
        reason = f"this {device.type} device has no bfloat16 instructions"
    elif max(parameter.numel() for parameter in network.parameters()) < _SMALLEST_BFLOAT16_LAYER:
        reason = "the network is too small to gain from it"
    else:
        return
    warnings.warn(f"precision='bfloat16' will be slower than 'float32': {reason}.", stacklevel=2)
