"""`add_episodes`: checks a log against the agent, makes room for it, and only then stores it."""

import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize

from sb3_double.adapters.raw_inputs import before_normalizing, parts_of
from sb3_double.learning.actions import ActionLayout
from sb3_double.learning.masks import KEY, mask_keys, masks_in, read_masks
from sb3_double.networks.nesting import flattened
from sb3_double.parts.replay import Replay
from sb3_double.replay import TimelineReplayBuffer
from sb3_double.replay.any_buffer import truncate
from sb3_double.replay.episodes import Column, EntryError, Log, column, listed_episodes, read_log, refuse_rows
from sb3_double.replay.filling import fill, places_of, slots_needed
from sb3_double.replay.recalling import recall
from sb3_double.replay.table import Columns, episodes_in


def read_episodes(replay: Replay, source: Iterable[object], columns: Columns | None) -> tuple[Log, list[Any]]:
    """The checked log, and the episodes that it came from."""
    settings, normalizer = replay.run.settings, replay.collector.normalizer
    space, action_space = before_normalizing(settings.task.observation_space, normalizer), settings.task.action_space
    parts, episodes = parts_of(space), list[Any]()
    needs_masks = settings.action_masking and not mask_keys(space)
    for item in listed_episodes(source):
        is_table = isinstance(item, pd.DataFrame)
        episodes += episodes_in(item, columns or {}, parts, action_space, needs_masks) if is_table else [item]
    try:
        observations = _observations(episodes, parts)
        log = read_log(episodes, observations, parts, replay.dials)
        if settings.action_masking:
            log.masks = _masks(episodes, log, space, ActionLayout(action_space, True, settings.bins))
    except EntryError as error:
        episode, field, step, fault = error.args
        if isinstance(source, pd.DataFrame):
            raise ValueError(f"Row {episodes[episode]['rows'][step]} of the table: {field} {fault}.") from None
        raise
    _warn_of_jpeg(source, episodes[0], observations, parts)
    return log, episodes


def add_episodes(replay: Replay, source: Iterable[object], columns: Columns | None) -> None:
    settings, normalizer = replay.run.settings, replay.collector.normalizer
    if getattr(replay.buffer, "copy_info_dict", False):
        raise ValueError("add_episodes stores no infos, which HER needs with copy_info_dict=True.")
    log, _ = read_episodes(replay, source, columns)
    _make_room(replay, log)
    truncate(replay.buffer)
    first_slot = replay.buffer.pos * settings.task.n_envs
    fill(replay.buffer, log)
    replay.n_logged += slots_needed(log, settings.task.n_envs)
    if normalizer and normalizer.training:
        _update_normalizer(normalizer, log)
    if replay.memory and isinstance(replay.buffer, TimelineReplayBuffer):
        # By the log's own order, since the buffer may have an episode's parts in two environments.
        slots, is_first = places_of(log, settings.task.n_envs)
        slots += first_slot
        recall(replay.buffer.timeline, replay.memory, normalizer, slots, np.where(is_first, -1, np.roll(slots, 1)))


def _observations(episodes: Sequence[object], keys: Collection[str]) -> dict[str, Column]:
    """Minari has an array for each part of an observation. A list of whole observations serves too."""
    given = column(episodes, "observations")
    if "" in keys:
        if isinstance(given[0], Mapping):
            raise ValueError(f"The log's observations have the parts {list(given[0])}, and the agent's have none.")
        return {"": given}
    given = [
        dict(each.items()) if isinstance(each, pd.DataFrame) and set(keys) <= set(each) else each for each in given
    ]
    given = [each.to_numpy(object) if isinstance(each, pd.DataFrame) else each for each in given]
    is_tuple = all(key.partition("/")[0].isdigit() for key in keys)
    has_parts_first = is_tuple and _has_parts_first(given, column(episodes, "rewards"), keys)
    found: dict[str, Column] = {key: [] for key in keys}
    for index, observations in enumerate(given):
        try:
            if isinstance(observations, Mapping) or (has_parts_first and not _is_list_of_rows(observations)):
                arrays = flattened(observations, keys)
            else:
                rows = [flattened(row, keys) for row in observations]
                arrays = {key: [row[key] for row in rows] for key in keys}
            for key in keys:
                found[key].append(arrays[key])
        except (KeyError, TypeError):
            raise ValueError(f"Episode {index}: observations must have the parts {list(keys)}.") from None
    return found


def _is_list_of_rows(observations: object) -> bool:
    return isinstance(observations, list) and all(isinstance(row, tuple | Mapping) for row in observations)


def _has_parts_first(given: Column, rewards: Column, keys: Collection[str]) -> bool:
    """Whether a log of Tuple observations has a sequence for each part, and not a Tuple for each state."""
    n_parts = len({key.partition("/")[0] for key in keys})
    is_in_doubt = False
    for observations, paid in zip(given, rewards, strict=True):
        if not isinstance(observations, tuple | list) or _is_list_of_rows(observations):
            continue
        if isinstance(observations, tuple) and any(isinstance(part, np.ndarray) for part in observations):
            return True
        fits_states, fits_parts = len(observations) == np.size(paid) + 1, len(observations) == n_parts
        if not (fits_states and fits_parts):
            return not fits_states
        is_in_doubt = True
    if not is_in_doubt:
        return False
    raise ValueError(
        "The log's observations could have an entry for each state, or one for each part of the Tuple. Give an "
        "episode's observations as a list with a tuple for each state, or as a tuple with a NumPy array for each part."
    )


def _masks(episodes: Sequence[object], log: Log, space: spaces.Space, layout: ActionLayout) -> np.ndarray:
    action_space, states = layout.space, log.states()
    if mask_keys(space):
        given = masks_in(log.observations, space, action_space)
        masks = read_masks(given, action_space, len(given))
    else:
        numbered = enumerate(zip(episodes, log.lengths + 1, strict=True))
        masks = np.concatenate([_masks_of(episode, index, n, action_space) for index, (episode, n) in numbered])
    taken = layout.choice_of(log.actions.reshape(len(states), -1) - layout.starts)
    refuse_rows(
        ~layout.legal_columns(masks)[states[:, None], taken].all(1), log.lengths, "actions", "is forbidden by its mask"
    )
    is_stuck = ~layout.open_dials(masks[states + 1]).all(1) & ~log.terminations
    refuse_rows(is_stuck, log.lengths, "actions", "leads to a mask that allows nothing, without a termination")
    return masks


def _masks_of(episode: object, index: int, n_states: int, action_space: spaces.Space) -> np.ndarray:
    try:
        infos = episode["infos"] if isinstance(episode, Mapping) else getattr(episode, "infos", {})
        given = infos[KEY] if isinstance(infos, Mapping) else [info[KEY] for info in infos]
        return read_masks(given, action_space, n_states)
    except (KeyError, TypeError):
        raise ValueError(
            f"Episode {index}: a model with masks needs an {KEY!r} in its infos. To learn without masks, "
            "pass action_masking=False."
        ) from None
    except ValueError as error:
        raise ValueError(f"Episode {index}: infos[{KEY!r}] does not fit. {error}") from None


def _warn_of_jpeg(
    source: object, episode: object, observations: dict[str, Column], parts: dict[str, spaces.Space]
) -> None:
    """A dataset says whether it is lossy. Its episodes do not, and it is so by default."""
    is_minari = type(episode).__module__.startswith("minari.dataset")
    if not getattr(getattr(source, "storage", None), "jpeg_encoding", is_minari):
        return
    for key, part in parts.items():
        shape = np.shape(observations[key][0])[1:]
        is_picture = len(shape) >= 2 and min(shape[:2]) >= 32 and shape[2:] in ((), (3,))  # by Minari's rule
        if is_picture and isinstance(part, spaces.Box) and (part.low == 0).all() and (part.high == 255).all():
            warnings.warn(
                f"Minari stores observations of the shape {shape} as lossy JPEG, which destroys a grid's codes, unless "
                "the dataset was created with jpeg_encoding=False. The agent learns from the changed values.",
                stacklevel=5,
            )


def _make_room(replay: Replay, log: Log) -> None:
    buffer, n_envs = replay.buffer, replay.buffer.n_envs
    capacity, n_stored = buffer.buffer_size * n_envs, buffer.size() * n_envs
    wanted = n_stored + slots_needed(log, n_envs) + buffer.optimize_memory_usage * n_envs
    if wanted > capacity and not replay.run.settings.is_given("buffer_size"):
        replay.resize(wanted)
        if buffer.buffer_size * n_envs < wanted and not n_stored:
            replay.adopt(replay.make_buffer(wanted + capacity))  # one of SB3's, which cannot grow later for `learn`
        capacity = replay.buffer.buffer_size * n_envs
    if wanted > capacity:
        episode = log.lengths.cumsum().searchsorted(capacity - n_stored, "right").clip(max=len(log.lengths) - 1)
        raise ValueError(
            f"buffer_size={capacity:,} has no room from episode {episode} on: it holds {n_stored:,} transitions, and "
            f"the log has {len(log.rewards):,}. Nothing was added. Build the model with buffer_size={wanted:,} or more."
        )


def _update_normalizer(normalizer: VecNormalize, log: Log) -> None:
    """As if it had seen the episodes happen."""
    from scipy.signal import lfilter  # slow to import

    if normalizer.norm_obs:
        trackers = normalizer.obs_rms if isinstance(normalizer.obs_rms, dict) else {"": normalizer.obs_rms}
        for key, tracker in trackers.items():
            tracker.update(log.observations[key].astype(float))
    by_episode = np.split(log.rewards, log.lengths.cumsum()[:-1])
    sums = [lfilter([1], [1, -normalizer.gamma], rewards) for rewards in by_episode if len(rewards)]
    normalizer.ret_rms.update(np.concatenate(sums))
