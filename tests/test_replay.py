"""The buffer against a naive one."""

import io
import tracemalloc
from collections import deque

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack
from tasks import QUICK, Counter, Noise, StopAt, stored

from sb3_double import DoubleDQN, TimelineReplayBuffer
from sb3_double.replay import buffer_file, memory

ACTIONS = spaces.Discrete(5)
LAYOUTS = {
    "channels first": lambda frames: np.stack(frames),
    "channels last": lambda frames: np.stack(frames, -1),
    "colour frames": lambda frames: np.concatenate([np.stack([frame, frame + 1]) for frame in frames]),
    "no stack": lambda frames: np.stack([frames[-1], frames[-1].T, frames[-1] + 1]),
    "vector": lambda frames: np.float32([-0.0, *frames[-1][0, :3]]),
    "dict": lambda frames: {"stack": np.stack(frames), "vector": frames[-1][0, :2].astype(np.float64)},
}
EVENTS = ["step"] * 5 + ["repeat frame", "terminate", "truncate", "jump"]


def space_of(obs):
    if isinstance(obs, dict):
        return spaces.Dict({key: space_of(part) for key, part in obs.items()})
    return spaces.Box(0, 255, obs.shape, obs.dtype)


def batched(observations):
    if isinstance(observations[0], dict):
        return {key: np.stack([obs[key] for obs in observations]) for key in observations[0]}
    return np.stack(observations)


def as_bytes(obs, row=None):
    parts = [obs[key] for key in sorted(obs)] if isinstance(obs, dict) else [obs]
    return [np.asarray(part if row is None else part[row]).tobytes() for part in parts]


def play(make_buffer, layout, n_envs, script, pads_with_zeros):
    """Feed a buffer, and return it with a plain list of each environment's transitions."""
    rng = np.random.default_rng(0)

    def frame():
        return rng.integers(0, 3, (16, 16), np.uint8)

    def new_stack():
        first = frame()
        return deque([first * (not pads_with_zeros)] * 2 + [first], 3)

    stacks, history = [new_stack() for _ in range(n_envs)], [[] for _ in range(n_envs)]
    buffer = make_buffer(space_of(layout(stacks[0])))
    for events, forces_reset in script:
        for env, event in enumerate(events[:n_envs]):
            if event == "jump":  # a change that nobody announces
                stacks[env] = deque([frame() for _ in range(3)], 3)
            obs = layout(stacks[env])
            if history[env] and as_bytes(history[env][-1]["next"]) != as_bytes(obs):
                history[env][-1]["last"] = True
            stacks[env].append(stacks[env][-1] if event == "repeat frame" else frame())
            done = event in ("terminate", "truncate")
            step = {
                "obs": obs,
                "next": layout(stacks[env]),
                "action": rng.integers(5),
                "reward": np.float32(rng.normal()),
            }
            history[env].append(step | {"event": event, "done": done, "last": done or forces_reset})
            if done:
                stacks[env] = new_stack()
        row = {key: [own[-1][key] for own in history] for key in history[0][-1]}
        infos = [{"TimeLimit.truncated": event == "truncate"} for event in row["event"]]
        buffer.add(
            batched(row["obs"]),
            batched(row["next"]),
            *map(np.array, (row["action"], row["reward"], row["done"])),
            infos,
        )
        if forces_reset:
            buffer.truncate_last_trajectory()
    return buffer, history


def assert_matches(buffer, history, n_kept, n_steps):
    buffer.gamma, buffer.n_steps = 0.5, n_steps
    sample = buffer.transitions(buffer.timeline.newest(10**6))
    starts = [(own, start) for start in range(len(history[0]))[-n_kept:] for own in history]
    assert len(sample.rewards) == len(starts) == buffer.size() * buffer.n_envs
    for row, (own, start) in enumerate(starts):
        total, discount = 0.0, 1.0
        for step in own[start : start + n_steps]:
            total, discount = total + discount * step["reward"], discount * 0.5
            if step["last"]:
                break
        assert as_bytes(sample.observations, row) == as_bytes(own[start]["obs"])
        assert as_bytes(sample.next_observations, row) == as_bytes(step["next"])
        assert (sample.actions[row], sample.dones[row]) == (own[start]["action"], step["event"] == "terminate")
        assert (sample.rewards[row].item(), sample.discounts[row].item()) == pytest.approx((total, discount), abs=1e-6)


scripts = st.lists(
    st.tuples(st.lists(st.sampled_from(EVENTS), min_size=3, max_size=3), st.sampled_from([False] * 7 + [True])),
    min_size=1,
    max_size=25,
)


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=40)
@given(
    scripts, st.integers(1, 3), st.integers(1, 12), st.integers(1, 5), st.booleans(), st.booleans(), st.integers(0, 3)
)
def test_equals_a_naive_buffer_and_survives_saving(layout, script, n_envs, n_rows, n_steps, zeros, compress, growth):
    def make(space, rows=n_rows, compress=compress):
        return TimelineReplayBuffer(rows * n_envs, space, ACTIONS, "cpu", n_envs, compress_frames=compress)

    buffer, history = play(make, LAYOUTS[layout], n_envs, script, zeros)
    assert_matches(buffer, history, n_rows, n_steps)

    file = io.BytesIO()
    buffer_file.save(buffer, file)
    file.seek(0)
    loaded = buffer_file.load(file, lambda _: make(buffer.observation_space, n_rows + growth, zeros), False)
    assert_matches(loaded, history, n_rows, n_steps)
    buffer.resize((n_rows + growth) * n_envs)
    assert_matches(buffer, history, n_rows, n_steps)


def test_batches_hold_what_transitions_do():
    model = DoubleDQN("MlpPolicy", Noise(first_action=-1), n_steps=3, gamma=0.5, **QUICK).learn(300)
    for batch, slots in model.parts.replay.batches(3, 50):
        expected = model.replay_buffer.transitions(slots[0])
        assert expected.dones.any()
        np.testing.assert_array_equal(batch.observations, expected.observations)
        np.testing.assert_array_equal(batch.next_observations, expected.next_observations)
        np.testing.assert_array_equal(batch.actions.T, expected.actions + 1)
        np.testing.assert_array_equal(batch.rewards.T, expected.rewards)
        np.testing.assert_array_equal(batch.discounts.T, expected.discounts * (1 - expected.dones))


def test_atari_is_exact_across_lost_lives_and_takes_one_frame_a_step():
    class Keep(BaseCallback):
        def _on_step(self):
            last = self.locals["infos"][0].get("terminal_observation", self.locals["new_obs"][0])
            pairs.append((hash(self.model._last_obs.tobytes()), hash(last.tobytes())))
            return True

    pairs, env = [], VecFrameStack(make_atari_env("ale_py:BreakoutNoFrameskip-v4", seed=0), 4)
    model = DoubleDQN("CnnPolicy", env, buffer_size=400, learning_starts=600, seed=0).learn(600, Keep())
    sample = stored(model)
    assert sample.dones.sum() > 5
    seen = zip(sample.observations.numpy(), sample.next_observations.numpy(), strict=True)
    assert [(hash(obs.tobytes()), hash(after.tobytes())) for obs, after in seen] == pairs[-400:]
    store = model.replay_buffer.timeline.stores[""]
    frames = {id(frame) for frame in (*store.before.flat, *store.after.flat)}
    assert len(frames) <= 400 + sample.dones.sum() + 5


def test_nothing_is_allocated_before_the_first_step():
    tracemalloc.start()
    TimelineReplayBuffer(10**7, spaces.Box(0, 255, (4, 84, 84), np.uint8), ACTIONS, prioritized=True)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1e6


def test_a_forced_reset_is_a_truncation():
    model = DoubleDQN("MlpPolicy", Counter(), n_steps=3, gamma=0.5).learn(4).learn(4)
    sample = stored(model)
    assert sample.rewards.flatten().tolist() == [1.75, 1.75, 1.5, 1] * 2
    assert not sample.dones.any()


def test_a_reset_to_the_same_observation_is_a_truncation_too():
    model = DoubleDQN("MlpPolicy", Counter(fault={"step": 4, "observation": 0}), n_steps=3, gamma=0.5).learn(4).learn(4)
    assert stored(model).rewards[3] == 1


def test_stopping_and_going_on_stores_no_false_transition():
    model = DoubleDQN("MlpPolicy", Counter()).learn(100, StopAt(5)).learn(3, reset_num_timesteps=False)
    assert stored(model).observations.flatten().tolist() == list(range(8))
    assert stored(model).next_observations.flatten().tolist() == list(range(1, 9))


def test_an_interrupt_stores_no_false_transition():
    def interrupt(local_variables, _):
        if local_variables["self"].num_timesteps == 5:
            raise KeyboardInterrupt
        return True

    model = DoubleDQN("MlpPolicy", Counter())
    with pytest.raises(KeyboardInterrupt):
        model.learn(100, interrupt)
    sample = stored(model.learn(4, reset_num_timesteps=False))
    assert (sample.next_observations - sample.observations == 1).all()


@pytest.mark.parametrize("kwargs", [{}, {"handle_timeout_termination": False}])
def test_optimize_memory_usage_keeps_truncations(kwargs):
    model = (
        DoubleDQN("MlpPolicy", Counter(3), optimize_memory_usage=True, replay_buffer_kwargs=kwargs).learn(8).learn(8)
    )
    assert not stored(model).dones.any()


def test_a_buffer_beyond_the_memory_is_refused_with_both_sizes(monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 24e9)
    model = DoubleDQN("CnnPolicy", Noise(spaces.Box(0, 255, (4, 84, 84), np.uint8)), buffer_size=1_200_000)
    with pytest.raises(MemoryError, match=r"needs 34\.\d GB.*24\.0 GB"):
        model.learn(4)
    assert model.replay_buffer.size() == 0


@pytest.mark.parametrize(
    ("listing", "file"),
    [
        ("0::/job/step", "job/memory.max"),
        ("0::/gone", "memory.max"),
        ("4:memory:/job", "memory/job/memory.limit_in_bytes"),
    ],
)
def test_a_containers_limit_counts(tmp_path, monkeypatch, listing, file):
    (tmp_path / "own").write_text(f"3:cpu:/other\n{listing}\n")
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text("1000000000\n")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    assert memory.available_memory() < 1e9
