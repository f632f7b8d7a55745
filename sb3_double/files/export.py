"""`export`: the greedy policy as an ONNX or `torch.export` file that needs neither SB3 nor this package."""

import copy
import io
import logging
import os
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecNormalize, VecTransposeImage
from torch import Tensor

from sb3_double.adapters.raw_inputs import parts_of
from sb3_double.files.graph import REFUSAL, Greedy, identifiers, state_name
from sb3_double.learning.masks import KEY, mask_keys, masks_in
from sb3_double.learning.trees import nested
from sb3_double.parts import values
from sb3_double.parts.assembly import Parts
from sb3_double.saving.atomic import replacing

if TYPE_CHECKING:
    from google.protobuf.message import Message

_ROWS_CHECKED, _SHARE_WITHOUT_TIES = 64, 0.9
_OPSET, _IR_VERSION = 18, 8
"""The oldest that torch writes, and the version of the format that goes with it."""

Arrays = dict[str, np.ndarray]
Run = Callable[[Arrays], list[np.ndarray]]
"""From the graph's inputs by name to its outputs."""


def export(parts: Parts, path: str | os.PathLike[str]) -> None:
    path, normalizer = Path(path), parts.collector.normalizer
    if (convert := {".onnx": _to_onnx, ".pt2": _to_pt2}.get(path.suffix.lower())) is None:
        raise ValueError(f"The suffix chooses the format, and must be .onnx or .pt2, not {path.suffix!r}.")
    normalizer = normalizer if normalizer and normalizer.norm_obs else None
    space, transposed = _raw_inputs(parts)
    inputs = _examples(parts, space, transposed)
    network, is_masked = parts.learner.policy.q_net, parts.run.settings.action_masking
    content, run = convert(Greedy(network, space, transposed, normalizer, list(inputs), is_masked).eval(), inputs)
    if network.recall:  # also check it in the middle of an episode
        inputs[state_name(space)][::2] = run(inputs)[-1][1::2]
    for rows in (slice(None), slice(1)):
        _check(parts, transposed, normalizer, {name: array[rows] for name, array in inputs.items()}, run)
    with replacing(path) as file:
        file.write(content)


def _raw_inputs(parts: Parts) -> tuple[spaces.Space, list[str]]:
    """The space before SB3's wrappers, and the pictures that they transpose. A model of format 1 does not say."""
    if inputs := parts.collector.inputs:
        return inputs["space"], inputs["transposed"]
    space = parts.run.settings.task.observation_space
    if any(map(is_image_space, parts_of(space).values())):
        raise ValueError("This file does not tell the order of its pictures' axes. Load it with its environment.")
    return space, []


def _examples(parts: Parts, space: spaces.Space, transposed: list[str]) -> Arrays:
    """The graph's inputs by name: random observations, and half of them real ones if the buffer has any."""
    inputs, timeline = {}, getattr(parts.replay.buffer, "timeline", None)
    for key, part in parts_of(copy.deepcopy(space)).items():
        if isinstance(part, spaces.Box) and part.dtype.kind == "f":  # a bound such as `finfo.max` means none
            low, high = (np.where(np.abs(x) < 1e15, x, np.copysign(np.inf, x)) for x in (part.low, part.high))
            part = spaces.Box(low, high, dtype=part.dtype)
        part.seed(0)
        rows = inputs[key] = np.array([part.sample() for _ in range(_ROWS_CHECKED)], part.dtype)
        if timeline and timeline.size:
            slots = np.linspace(0, timeline.size - 1, _ROWS_CHECKED // 2).astype(int)
            real = timeline.stores[key].read(slots, slots)[0]
            rows[: len(slots)] = real.transpose(0, 2, 3, 1) if key in transposed else real
    if parts.run.settings.action_masking:
        layout, keys = parts.actor.layout, mask_keys(space) or [KEY]
        inputs.setdefault(keys[0], np.zeros((_ROWS_CHECKED, layout.mask_width), bool))
        for key in keys:
            inputs[key][:] = np.random.default_rng(0).random(inputs[key].shape) < 0.7
        is_stuck = ~layout.open_dials(_masks(parts, inputs) > 0).all(-1)
        for key in keys:
            inputs[key][is_stuck] = 1
    if memory := parts.actor.memory:
        inputs[state_name(space)] = memory.blank(_ROWS_CHECKED)
    return inputs


def _masks(parts: Parts, inputs: Arrays) -> np.ndarray:
    task = parts.run.settings.task
    has_key = mask_keys(task.observation_space)
    return masks_in(inputs, task.observation_space, task.action_space) if has_key else inputs[KEY]


def _arguments(inputs: Arrays) -> tuple[tuple[Tensor, ...], dict[str, Tensor]]:
    """A single array is positional, and all else goes by name."""
    named = dict(zip(identifiers(inputs), map(th.from_numpy, inputs.values()), strict=True))
    return (named.pop("observation"),) if "" in inputs else (), named


def _program(greedy: Greedy, inputs: Arrays) -> th.export.ExportedProgram:
    program = th.export.export(greedy, *_arguments(inputs), dynamic_shapes=[{0: th.export.Dim.DYNAMIC}] * len(inputs))
    program.example_inputs = None  # they are the user's data
    return program


def _to_pt2(greedy: Greedy, inputs: Arrays) -> tuple[bytes, Run]:
    program = _program(greedy, inputs)
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, th.fx.GraphModule) else ():
            node.meta = {"val": node.meta["val"]} if "val" in node.meta else {}  # the rest tells of the source code
    th.export.save(program, file := io.BytesIO())
    loaded = th.export.load(io.BytesIO(file.getvalue())).module()

    def run(rows: Arrays) -> list[np.ndarray]:
        arguments, named = _arguments(rows)
        return [output.numpy() for output in loaded(*arguments, **named).values()]

    return file.getvalue(), run


def _to_onnx(greedy: Greedy, inputs: Arrays) -> tuple[bytes, Run]:
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise ImportError("ONNX needs the export extra: pip install 'sb3-double[export]'")
    import onnxruntime

    names = [name or "observation" for name in inputs]
    for name in set(names) & set(greedy.output_names):
        raise ValueError(f"The observation's key {name!r} is also an output's name, which ONNX forbids. Use .pt2.")
    logging.getLogger("torch.onnx._internal.exporter._registration").setLevel(logging.ERROR)  # it misses torchvision
    with warnings.catch_warnings(action="ignore"):  # torch's own deprecations, and that the inputs share an axis
        program = th.onnx.export(
            _program(greedy, inputs),
            input_names=names,
            output_names=greedy.output_names,
            dynamic_shapes=[{0: "batch"}] * len(names),
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    model.ir_version = _IR_VERSION
    _remove_notes(model)
    # A runtime's error names the node that failed.
    next(node for node in model.graph.node if greedy.output_names[0] in node.output).name = REFUSAL
    content = model.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return content, lambda rows: session.run(greedy.output_names, dict(zip(names, rows.values(), strict=True)))


def _remove_notes(message: "Message") -> None:
    """Torch notes the paths and the lines of the source code that each node comes from."""
    for field, value in message.ListFields():
        if field.name in ("doc_string", "metadata_props"):
            message.ClearField(field.name)
        elif field.message_type:
            for child in [value] if hasattr(value, "ListFields") else value:
                _remove_notes(child)


def _check(parts: Parts, transposed: list[str], normalizer: VecNormalize | None, inputs: Arrays, run: Run) -> None:
    """Against `predict`, behind SB3's own wrappers. Rounding may break a near tie between actions either way."""
    actor, network, settings = parts.actor, parts.learner.policy.q_net, parts.run.settings
    arrays = {key: inputs[key] for key in parts_of(settings.task.observation_space)}
    arrays |= {key: VecTransposeImage.transpose_image(arrays[key]) for key in transposed}
    obs = arrays.get("", arrays)
    obs = normalizer.normalize_obs(obs) if normalizer else obs
    state = None
    if actor.memory:  # predict's state may go on with the episode's member, which the greedy policy has no use for
        rows = inputs[state_name(settings.task.observation_space)]
        state = (np.pad(rows, [(0, 0), (0, int(settings.acting == "episode"))]),)
    masks = _masks(parts, inputs) if settings.action_masking else None
    wanted, wanted_state = actor.predict(obs, state, None, True, masks)
    situation, _ = actor.situation(obs, state, None, masks)
    wanted_values = values.joint_q_values(network, situation)
    if not np.isfinite(wanted_values).all():
        raise FloatingPointError("Training diverged: the agent's values are not finite. Nothing was written.")
    answers = iter(run(inputs))
    actions, (q_values, *next_state) = nested(settings.task.action_space, answers), answers
    rounding = 1e-3 if network.device.type == "cpu" else 2e-2  # on CUDA, convolutions keep only 10 bits
    tolerance = rounding * np.abs(wanted_values).max(1) + 1e-5 * float(network.returns.unit_size)
    loss = np.abs(
        (values.action_value(network, situation, wanted) - values.action_value(network, situation, actions)).mean(0)
    )
    is_as_good = loss <= tolerance
    if settings.acting not in ("mean", "episode"):  # the mean does not tell how near a tie was
        is_as_good |= is_as_good.mean() > _SHARE_WITHOUT_TIES
    agrees = (np.abs(q_values - wanted_values).max(1) <= tolerance).all() and is_as_good.all()
    if wanted_state and actor.memory:
        ours, theirs = (rows[:, actor.memory.action.stop : actor.memory.size] for rows in (*wanted_state, *next_state))
        agrees &= np.allclose(ours, theirs, rounding, rounding)
    if not agrees:
        raise RuntimeError(
            "The exported graph disagrees with predict, so nothing was written. Does the network have state?"
        )
