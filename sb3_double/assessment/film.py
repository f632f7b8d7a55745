"""`model.record`"""

import contextlib
import itertools
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.dqn import DQN

from sb3_double.adapters.gymnasium_vector import GymnasiumVecEnv
from sb3_double.assessment.episodes import playground, seeded_turns
from sb3_double.learning.actions import ActionLayout
from sb3_double.learning.trees import name_of
from sb3_double.parts.assembly import Parts
from sb3_double.parts.values import q_values
from sb3_double.saving.atomic import replacing
from sb3_double.validation import whole

_HEIGHT, _PANEL, _ROW = 320, 288, 22
_MOST_ROWS, _WIDEST, _BACKGROUND = 11, 2, "#f4f4f4"
_FONT = ImageFont.load_default(14)


def record(
    model: DQN,
    parts: Parts,
    path: str | os.PathLike[str],
    env: GymEnv | str | None,
    n_episodes: int,
    max_steps: int,
    seed: int,
) -> None:
    if (write := {".gif": _write_gif, ".mp4": _write_mp4}.get(Path(path).suffix.lower())) is None:
        raise ValueError(f"A film's name must end in .gif or .mp4, unlike {path}.")
    n_episodes, max_steps = whole("n_episodes", n_episodes, 1), whole("max_episode_steps", max_steps, 1)
    with playground(model, env, seed) as vec_env, _drawing(vec_env), replacing(Path(path)) as file:
        episodes = (_frames(model, parts, vec_env, max_steps, seed * 2**32 + index) for index in range(n_episodes))
        rate = cast(float, vec_env.unwrapped.metadata.get("render_fps") or 10)
        write(file, itertools.chain.from_iterable(episodes), rate)


@contextlib.contextmanager
def _drawing(env: VecEnv) -> Iterator[None]:
    """Few tasks are built with a `render_mode` for training."""
    if isinstance(env.unwrapped, GymnasiumVecEnv):
        raise ValueError("A vector environment of Gymnasium's cannot be filmed. Pass a single environment as env.")
    with contextlib.ExitStack() as stack:
        for task in [single.unwrapped for single in getattr(env.unwrapped, "envs", [])[:1]]:
            stack.callback(setattr, task, "render_mode", task.render_mode)
            task.render_mode = "rgb_array"
        yield


def _picture(env: VecEnv) -> Image.Image:
    try:
        (pixels,) = env.env_method("render", indices=0)
    except NotImplementedError:
        pixels = None
    if not isinstance(pixels, np.ndarray):
        raise ValueError('There is nothing to film: the environment\'s render() gives no picture for "rgb_array".')
    picture = Image.fromarray(np.uint8(pixels * 255 if pixels.dtype.kind == "f" and pixels.max() <= 1 else pixels))
    width = 2 * round(min(picture.width / picture.height, _WIDEST) * _HEIGHT / 2)  # video codecs need even sizes
    return ImageOps.pad(picture.convert("RGB"), (width, _HEIGHT), Image.Resampling.BOX, _BACKGROUND)


def _frames(model: DQN, parts: Parts, env: VecEnv, max_steps: int, seed: int) -> Iterator[Image.Image]:
    turns, layout, score = seeded_turns(model, env, seed), parts.actor.layout, 0.0
    for step in range(max_steps):
        picture, (turn, rewards) = _picture(env), next(turns)
        situation, _ = parts.actor.situation(turn.observations, turn.earlier_state, turn.episode_starts, turn.masks)
        values = q_values(parts.learner.policy.q_net, situation).mean(0)[0]
        taken = layout.choice_of(layout.dials.positions_of(turn.actions))[0]
        legal = np.ones(len(values), bool) if situation.legal is None else situation.legal[0]
        shown = _shown(layout, values, legal, taken)
        rows = [(_name(layout, output), float(values[output]), output in taken) for output in shown]
        yield _with_panel(picture, f"Step {step:,}, return {score:,.5g}", rows)
        score += rewards[0]
        if turn.dones[0]:
            break


def _shown(layout: ActionLayout, values: np.ndarray, legal: np.ndarray, taken: np.ndarray) -> list[int]:
    """The outputs taken, and equally many others of each branch: the best, or some across an ordered dial."""
    outputs, n_others = taken[:_MOST_ROWS].tolist(), max(_MOST_ROWS // len(taken) - 1, 0)
    for branch, own in enumerate(np.split(np.arange(len(values)), layout.offsets[1 : len(taken)])):
        others = own[legal[own] & (own != taken[branch])]
        if layout.dials.is_ordered[branch] and not layout.is_joint and len(others) > n_others:
            outputs += others[np.linspace(0, len(others) - 1, n_others).round().astype(int)].tolist()
        else:
            outputs += others[np.argsort(-values[others], kind="stable")[:n_others]].tolist()
    return sorted(outputs)


def _name(layout: ActionLayout, output: int) -> str:
    if layout.n_branches > 1:
        dial = layout.dial_of_column[output]
        part = next(part for part in layout.dials.parts if dial < part.dials.stop)
        number = f" {dial - part.dials.start}" if len(part.sizes) > 1 else ""
        return f"{name_of(part.path) or 'dial'}{number}: {layout.position_of_column[output]:.3g}"
    columns = layout.positions_of(np.array([[output]]))[0] + layout.offsets
    return ", ".join(f"{value:.4g}" for value in layout.position_of_column[columns])


def _with_panel(picture: Image.Image, title: str, rows: list[tuple[str, float, bool]]) -> Image.Image:
    """The values differ by little, so the bars reach from the lowest of them to the highest."""
    frame = Image.new("RGB", (picture.width + _PANEL, _HEIGHT), _BACKGROUND)
    frame.paste(picture)
    pen, left, right = ImageDraw.Draw(frame), picture.width + 12, frame.width - 12
    pen.text((left, 10), title, "black", _FONT)
    pen.text((left, 44), "Action", "#555555", _FONT)
    pen.text((right, 44), "Value", "#555555", _FONT, anchor="ra")
    low, high = min(value for _, value, _ in rows), max(value for _, value, _ in rows)
    for index, (name, value, is_taken) in enumerate(rows):
        top, share = 66 + index * _ROW, (value - low) / (high - low) if high > low else 1
        end = left + (0.3 + 0.7 * share) * (right - left - 85)
        pen.rectangle((left - 4, top, end, top + _ROW - 4), "#8ec3f0" if is_taken else "#d4d4d4")
        pen.text((left, top), name[:26], "black", _FONT)
        pen.text((right, top), f"{value:.5g}", "black", _FONT, anchor="ra")
    return frame


def _write_gif(file: IO[bytes], frames: Iterator[Image.Image], rate: float) -> None:
    frames = (frame.quantize(method=Image.Quantize.FASTOCTREE) for frame in frames)
    # Browsers slow down any GIF that is quicker than 50 frames a second.
    next(frames).save(file, "gif", save_all=True, append_images=frames, duration=max(1000 / rate, 20), loop=0)


def _write_mp4(file: IO[bytes], frames: Iterator[Image.Image], rate: float) -> None:
    try:
        from imageio_ffmpeg import write_frames
    except ImportError as error:
        raise ImportError("An MP4 needs the extra: pip install 'sb3-double[video]'. A GIF needs none.") from error
    first = next(frames)
    with tempfile.TemporaryDirectory() as folder:
        film = Path(folder, "film.mp4")
        with contextlib.closing(write_frames(film, first.size, fps=rate, macro_block_size=2)) as writer:
            writer.send(None)
            for frame in itertools.chain([first], frames):
                writer.send(frame.tobytes())
        with film.open("rb") as written:
            shutil.copyfileobj(written, file)
