"""`add_episodes`: checks a log against the agent, makes room for it, and only then stores it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike
from stable_baselines3.common.vec_env import VecNormalize

from sb3_double.adapters.masks import KEY, as_mask, has_mask_key, mask_in
from sb3_double.adapters.raw_inputs import before_normalizing
from sb3_double.learning.actions import ActionLayout, dials
from sb3_double.networks.nesting import as_flat_observation
from sb3_double.parts.replay import Replay
from sb3_double.replay.any_buffer import truncate
from sb3_double.replay.episodes import Log, column, joined, listed_episodes, read_log, refuse_rows
from sb3_double.replay.filling import fill, slots_needed


def add_episodes(replay: Replay, episodes: Iterable[object]) -> None:
    settings, normalizer, episodes = replay.run.settings, replay.collector.normalizer, listed_episodes(episodes)
    space, action_space = before_normalizing(settings.task.observation_space, normalizer), settings.task.action_space
    if getattr(replay.buffer, "copy_info_dict", False):
        raise ValueError("add_episodes stores no infos, which HER needs with copy_info_dict=True.")
    log = read_log(episodes, _observations(episodes, space), space, action_space)
    if settings.action_masking:
        log.masks = _masks(episodes, log, space, action_space)
    _make_room(replay, log)
    truncate(replay.buffer)
    fill(replay.buffer, log)
    replay.n_logged += slots_needed(log, settings.task.n_envs)
    if normalizer and normalizer.training:
        _update_normalizer(normalizer, log)


def _observations(episodes: Sequence[Any], space: spaces.Space) -> dict[str, list[Any]]:
    """Minari has an array for each part of an observation. A list of whole observations serves too."""
    given = column(episodes, "observations")
    if not isinstance(space, spaces.Dict):
        return {"": given}
    parts = []
    for index, observations in enumerate(given):
        try:
            parts.append(as_flat_observation(observations, space))
        except ValueError as error:
            raise ValueError(f"Episode {index}: observations do not fit. {error}") from None
    return {key: [each[key] for each in parts] for key in space}


def _masks(episodes: Sequence[Any], log: Log, space: spaces.Space, action_space: spaces.Space) -> np.ndarray:
    layout = ActionLayout(action_space, branching=True)
    if has_mask_key(space):
        masks = mask_in(log.observations, layout.mask_width).astype(bool)
    else:
        arrays = [_masks_in(infos, index) for index, infos in enumerate(column(episodes, "infos"))]
        masks = joined(arrays, f"infos[{KEY!r}]", spaces.MultiBinary(layout.mask_width), log.lengths + 1).astype(bool)
    states = log.states()
    taken = layout.choice_of(log.actions.reshape(len(states), -1) - dials(action_space)[1])
    refuse_rows(~masks[states[:, None], taken].all(1), log.lengths, "actions", "is forbidden by its mask")
    is_stuck = ~np.logical_or.reduceat(masks[states + 1], layout.offsets, axis=1).all(1) & ~log.terminations
    refuse_rows(is_stuck, log.lengths, "actions", "leads to a mask that allows nothing, without a termination")
    return masks


def _masks_in(infos: Mapping[str, Any] | Sequence[Mapping[str, Any]], episode: int) -> ArrayLike:
    try:
        if not isinstance(infos, Mapping):
            return [as_mask(info[KEY]) for info in infos]
        return np.hstack(infos[KEY]) if isinstance(infos[KEY], tuple) else infos[KEY]
    except (KeyError, TypeError):
        raise ValueError(f"Episode {episode}: action_masking=True needs an {KEY!r} in its infos.") from None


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
