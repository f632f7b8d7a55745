"""`export`: the greedy policy as an ONNX or `torch.export` file that needs neither SB3 nor this package."""

import copy
import io
import keyword
import logging
import os
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable
from importlib.util import find_spec
from inspect import Parameter, Signature
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecNormalize, VecTransposeImage
from torch import Tensor, nn

from sb3_double.adapters.masks import KEY, mask_in
from sb3_double.adapters.raw_inputs import parts_of
from sb3_double.parts.assembly import Parts
from sb3_double.saving.atomic import replacing

OUTPUTS = "action", "q_values"
_ROWS_CHECKED = 64

Arrays = dict[str, np.ndarray]
Run = Callable[[Arrays], list[np.ndarray]]
"""From the graph's inputs by name to its `OUTPUTS`."""


class _Normalize(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self, tracker: RunningMeanStd, normalizer: VecNormalize) -> None:
        super().__init__()
        self.register_buffer("mean", th.tensor(tracker.mean))
        self.register_buffer("deviation", th.tensor(np.sqrt(tracker.var + normalizer.epsilon)))
        self.limit = float(normalizer.clip_obs)

    def forward(self, obs: Tensor) -> Tensor:
        return ((obs.double() - self.mean) / self.deviation).float().clamp(-self.limit, self.limit)


class _Greedy(nn.Module):
    def __init__(self, parts: Parts, transposed: list[str], normalizer: VecNormalize | None) -> None:
        super().__init__()
        self.network, self.transposed = (
            copy.deepcopy(parts.learner.policy.q_net).cpu().requires_grad_(False),
            transposed,
        )
        self.keys, self.is_masked = (
            list(parts_of(parts.run.settings.task.observation_space)),
            parts.run.settings.action_masking,
        )
        trackers: Any = normalizer.obs_rms if normalizer else {}
        trackers = trackers if isinstance(trackers, dict) else {"": trackers}
        self.normalizers = nn.ModuleList(
            _Normalize(trackers[key], normalizer) if normalizer and key in trackers else nn.Identity()
            for key in self.keys
        )

    def forward(self, raw: dict[str, Tensor]) -> dict[str, Tensor]:
        obs = {
            key: normalize(raw[key].permute(0, 3, 1, 2) if key in self.transposed else raw[key])
            for key, normalize in zip(self.keys, self.normalizers, strict=True)
        }
        values = scores = self.network.values(obs.get("", obs)).mean(0)
        layout, masks = (
            self.network.layout.on(values.device),
            mask_in(raw, self.network.layout.mask_width) if self.is_masked else None,
        )
        if masks is not None:
            scores = values.where(layout.legal_outputs(masks.bool()), -th.inf)
        action = layout.action_of(layout.best(scores)).to(th.from_numpy(np.zeros(0, layout.dtype)).dtype)
        return dict(zip(OUTPUTS, (action, layout.as_action_values(values)), strict=True))


class _WithKeywords(nn.Module):
    """Takes each input as an argument of its own, because a program would read the entries of a dict by their order."""

    def __init__(self, greedy: _Greedy, names: list[str]) -> None:
        super().__init__()
        self.greedy = greedy
        signature = Signature([Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in _identifiers(names)])

        def forward(*arguments: Tensor, **keywords: Tensor) -> dict[str, Tensor]:
            return self.greedy(dict(zip(names, signature.bind(*arguments, **keywords).args, strict=True)))

        vars(forward)["__signature__"] = signature
        self.forward = forward


def _identifiers(names: Iterable[str]) -> list[str]:
    taken: list[str] = []
    for name in names:
        plain = re.sub(r"\W", "_", unicodedata.normalize("NFKC", name or "observation"))
        while not plain.isidentifier() or keyword.iskeyword(plain) or plain in ("self", *taken):
            plain = f"observation_{plain}" if f"_{plain}".isidentifier() else "observation"
        taken.append(plain)
    return taken


def export(parts: Parts, path: str | os.PathLike[str]) -> None:
    path = Path(path)
    if (convert := {".onnx": _to_onnx, ".pt2": _to_pt2}.get(path.suffix.lower())) is None:
        raise ValueError(f"The suffix chooses the format, and must be .onnx or .pt2, not {path.suffix!r}.")
    raw, normalizer = parts.collector.inputs or _without_wrappers(parts), parts.collector.normalizer
    normalizer = normalizer if normalizer and normalizer.norm_obs else None
    inputs = _examples(parts, raw)
    greedy = _Greedy(parts, raw["transposed"], normalizer).eval()
    content, run = convert(greedy, inputs)
    for rows in (slice(None), slice(1)):
        _check(parts, raw, normalizer, {name: array[rows] for name, array in inputs.items()}, run)
    with replacing(path) as file:
        file.write(content)


def _without_wrappers(parts: Parts) -> dict[str, Any]:
    """The files of format 1 say nothing of them, unless they are checkpoints."""
    if any(map(is_image_space, parts_of(parts.run.settings.task.observation_space).values())):
        raise ValueError("This file does not tell the order of its pictures' axes. Load it with its environment.")
    return {"space": parts.run.settings.task.observation_space, "transposed": []}


def _examples(parts: Parts, raw: dict[str, Any]) -> Arrays:
    """The graph's inputs by name: random observations, and half of them real ones if the buffer has any."""
    rng, inputs, timeline = np.random.default_rng(0), {}, getattr(parts.replay.buffer, "timeline", None)
    for key, part in parts_of(copy.deepcopy(raw["space"])).items():
        if isinstance(part, spaces.Box) and part.dtype.kind == "f":  # a bound such as `finfo.max` means none
            low, high = (np.where(np.abs(x) < 1e15, x, np.copysign(np.inf, x)) for x in (part.low, part.high))
            part = spaces.Box(low, high, dtype=part.dtype)
        part.seed(0)
        rows = inputs[key] = np.array([part.sample() for _ in range(_ROWS_CHECKED)], part.dtype)
        if timeline and timeline.size:
            slots = np.linspace(0, timeline.size - 1, _ROWS_CHECKED // 2).astype(int)
            real = timeline.stores[key].read(slots, slots)[0]
            rows[: len(slots)] = real.transpose(0, 2, 3, 1) if key in raw["transposed"] else real
    if parts.run.settings.action_masking:
        layout = parts.actor.layout
        masks = rng.random((_ROWS_CHECKED, layout.mask_width)) < 0.7
        masks[:, layout.offsets] |= ~np.logical_or.reduceat(masks, layout.offsets, axis=1)
        inputs.setdefault(KEY, masks)
        mask_in(inputs, layout.mask_width)[:] = masks
    return inputs


def _arguments(inputs: Arrays) -> tuple[tuple[Tensor, ...], dict[str, Tensor]]:
    """A single array is positional, and all else goes by name."""
    named = dict(zip(_identifiers(inputs), map(th.from_numpy, inputs.values()), strict=True))
    return (named.pop("observation"),) if "" in inputs else (), named


def _program(greedy: _Greedy, inputs: Arrays) -> th.export.ExportedProgram:
    module, shapes = _WithKeywords(greedy, list(inputs)).eval(), [{0: th.export.Dim.DYNAMIC}] * len(inputs)
    program = th.export.export(module, *_arguments(inputs), dynamic_shapes=shapes)
    program.example_inputs = None  # they are the user's data
    return program


def _to_pt2(greedy: _Greedy, inputs: Arrays) -> tuple[bytes, Run]:
    th.export.save(_program(greedy, inputs), file := io.BytesIO())
    module = th.export.load(io.BytesIO(file.getvalue())).module()

    def run(rows: Arrays) -> list[np.ndarray]:
        arguments, named = _arguments(rows)
        return [output.numpy() for output in module(*arguments, **named).values()]

    return file.getvalue(), run


def _to_onnx(greedy: _Greedy, inputs: Arrays) -> tuple[bytes, Run]:
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise ImportError("ONNX needs the export extra: pip install 'sb3-double[export]'")
    import onnxruntime

    names = [name or "observation" for name in inputs]
    for name in set(names) & set(OUTPUTS):
        raise ValueError(f"The observation's key {name!r} is also an output's name, which ONNX forbids. Use .pt2.")
    logging.getLogger("torch.onnx._internal.exporter._registration").setLevel(logging.ERROR)  # it misses torchvision
    with warnings.catch_warnings(action="ignore"):  # torch's own deprecations, and that the inputs share an axis
        program: Any = th.onnx.export(
            _program(greedy, inputs),
            input_names=names,
            output_names=OUTPUTS,
            dynamic_shapes=[{0: "batch"}] * len(names),
            verbose=False,
        )
    content = program.model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return content, lambda rows: session.run(OUTPUTS, dict(zip(names, rows.values(), strict=True)))


def _check(parts: Parts, raw: dict[str, Any], normalizer: VecNormalize | None, inputs: Arrays, run: Run) -> None:
    """Against `predict`, behind SB3's own wrappers. Rounding may break a near tie between actions either way."""
    arrays = {key: inputs[key] for key in parts_of(parts.run.settings.task.observation_space)}
    arrays |= {key: VecTransposeImage.transpose_image(arrays[key]) for key in raw["transposed"]}
    obs: Any = arrays.get("", arrays)
    obs = normalizer.normalize_obs(obs) if normalizer else obs
    masks = mask_in(inputs, parts.actor.layout.mask_width) if parts.run.settings.action_masking else None
    wanted = parts.actor.predict(obs, deterministic=True, masks=masks)
    with th.no_grad():
        wanted_values = parts.learner.policy.q_net(parts.learner.policy.obs_to_tensor(obs)[0]).cpu().numpy()
    actions, values = run(inputs)
    rounding = (
        1e-3 if parts.learner.policy.q_net.device.type == "cpu" else 2e-2
    )  # on CUDA, convolutions keep only 10 bits
    tolerance = rounding * np.abs(wanted_values).max(1) + 1e-5 * float(parts.learner.policy.q_net.returns.unit_size)
    loss = np.abs((parts.actor.action_value(obs, wanted) - parts.actor.action_value(obs, actions)).mean(0))
    if not ((np.abs(values - wanted_values).max(1) <= tolerance).all() and (loss <= tolerance).all()):
        raise RuntimeError(
            "The exported graph disagrees with predict, so nothing was written. Does the network have state?"
        )
