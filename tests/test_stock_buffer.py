"""What works on SB3's own buffer works on ours, with SB3's as the oracle."""

import copy
import io
import pickle
import tracemalloc

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer

from sb3_double import TimelineReplayBuffer
from sb3_double.replay import buffer_file, transfer
from sb3_double.replay.buffer import Terms

ACTIONS = spaces.Discrete(3)
VECTOR, PICTURE = spaces.Box(-1, 1, (4,)), spaces.Box(0, 255, (16, 16, 2), np.uint8)
SPACES = {
    "vector": VECTOR,
    "discrete": spaces.Discrete(7),
    "bits": spaces.MultiBinary(3),
    "picture": PICTURE,
    "dict": spaces.Dict(a=VECTOR, b=spaces.Discrete(7), c=PICTURE),
}
ARRAYS = "observations", "next_observations", "actions", "rewards", "dones", "timeouts"
each_space = pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)


def observe(space, n_envs):
    if isinstance(space, spaces.Dict):
        return {key: observe(part, n_envs) for key, part in space.items()}
    return np.array([space.sample() for _ in range(n_envs)])


def steps(space, n_envs, count):
    rng = np.random.default_rng(0)
    space.seed(0)
    seen = [observe(space, n_envs) for _ in range(count + 1)]
    for step in range(count):
        dones = rng.random(n_envs) < 0.4
        infos = [{"TimeLimit.truncated": bool(done and rng.random() < 0.5)} for done in dones]
        obs, next_obs = copy.deepcopy(seen[step : step + 2])
        yield obs, next_obs, rng.integers(3, size=n_envs), rng.random(n_envs, np.float32), dones, infos


def pair(space, count, n_envs=2):
    kinds = TimelineReplayBuffer, DictReplayBuffer if isinstance(space, spaces.Dict) else ReplayBuffer
    buffers = [kind(6 * n_envs, space, ACTIONS, "cpu", n_envs) for kind in kinds]
    for buffer in buffers:
        buffer.extend(*zip(*steps(space, n_envs, count), strict=True))
    return buffers


def as_arrays(value, index=slice(None)):
    return {key: part[index] for key, part in value.items()} if isinstance(value, dict) else value[index]


def assert_alike(ours, stock):
    assert (ours.size(), ours.pos, ours.full) == (stock.size(), stock.pos, stock.full)
    for name in ARRAYS:
        np.testing.assert_equal(*(as_arrays(getattr(each, name), slice(stock.size())) for each in (ours, stock)), name)
    samples = []
    for buffer in (ours, stock):
        np.random.seed(0)
        samples.append(buffer._get_samples(np.arange(stock.size()))[:5])
    th.testing.assert_close(*samples, rtol=0, atol=0)


@each_space
@pytest.mark.parametrize("count", [0, 4, 6, 9])
def test_arrays_and_samples_equal_sb3s_also_in_copies(space, count):
    ours, stock = pair(space, count)
    pickled = io.BytesIO(pickle.dumps(ours))
    loaded = buffer_file.load(pickled, lambda _: pair(space, 0)[0], trusted=True)
    twins = [copy.deepcopy(ours), pickle.loads(pickled.getvalue()), loaded]
    assert_alike(ours, stock)
    ours.reset()
    assert ours.size() == 0
    for buffer in (*twins, stock):
        buffer.add(*next(steps(space, 2, 1)))
    for twin in twins:
        np.testing.assert_equal(as_arrays(twin.next_observations), as_arrays(stock.next_observations))


@pytest.mark.parametrize(
    "index", [-1, (2, 1), (slice(1, 3), 0), ([0, 3], [1, 0]), (1, 0, slice(None), 3), (..., 0), np.arange(6) > 2]
)
def test_pictures_are_indexed_like_an_array(index):
    ours, stock = pair(PICTURE, 5)
    np.testing.assert_array_equal(ours.observations[index], stock.observations[index], strict=True)


def test_one_environment_needs_no_axis_of_its_own():
    ours, stock = pair(VECTOR, 0, n_envs=1)
    for buffer in (ours, stock):
        buffer.add([1, 2, 3, 4], np.ones(4), np.array(2), 0.5, True, [{}])
    assert_alike(ours, stock)


def test_one_reward_and_done_hold_for_all_environments():
    ours, stock = pair(VECTOR, 0)
    for buffer in (ours, stock):
        buffer.add(np.ones((2, 4)), np.ones((2, 4)), np.ones((2, 1)), 0.5, True, [{}, {"TimeLimit.truncated": True}])
    assert_alike(ours, stock)


def test_a_write_takes_effect_or_is_an_error():
    ours, stock = pair(SPACES["dict"], 9)
    for buffer in (ours, stock):
        buffer.rewards *= 2
        buffer.actions[1] = 0
        buffer.observations["a"] = buffer.observations["a"] + 1
        buffer.next_observations["a"] += 1
    assert_alike(ours, stock)
    for array in (ours.dones, ours.timeouts, ours.observations["c"], ours.observations["c"][0]):
        with pytest.raises((ValueError, TypeError), match=r"read-only|assignment"):
            array[0] = 1
    with pytest.raises(ValueError, match="read-only"):
        ours.dones = stock.dones


def test_setting_pos_and_full_forgets_transitions_but_invents_none():
    ours, stock = pair(VECTOR, 9)
    for buffer in (ours, stock):
        buffer.pos, buffer.full = 2, False
    assert ours.size() == 2
    assert set(ours.sample(99).rewards.flatten().tolist()) == set(stock.rewards[:2].flat)
    with pytest.raises(ValueError, match="Store more with add"):
        ours.full = True


@pytest.mark.parametrize(
    ("position", "value", "reason"),
    [
        (1, {"a": np.zeros((2, 4)), "b": np.zeros(2), "c": np.zeros((2, 2, 16, 16))}, "shape"),
        (2, np.array([0, 256]), "actions"),
        (3, np.zeros(3), "one action, reward and done"),
    ],
)
def test_a_malformed_step_is_refused_and_changes_nothing(position, value, reason):
    ours, stock = pair(SPACES["dict"], 9)
    step = list(next(steps(SPACES["dict"], 2, 1)))
    step[position] = value
    with pytest.raises(ValueError, match=reason):
        ours.add(*step)
    assert_alike(ours, stock)


def overwrite(value):
    if isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            overwrite(part)
    elif isinstance(value, np.ndarray | th.Tensor):
        value[...] = 1


@each_space
def test_the_buffer_shares_no_memory_with_what_it_takes_or_gives(space):
    (ours, _), (_, stock) = pair(space, 0), pair(space, 9)
    for step in steps(space, 2, 9):
        ours.add(*step)
        overwrite(step)
        overwrite([ours.sample(8), *ours.batches(2, 8, np.random.default_rng(0), Terms())])
    assert_alike(ours, stock)

    handed_out = [ours.sample(8), next(ours.batches(1, 8, np.random.default_rng(0), Terms()))[0]]
    kept = copy.deepcopy(handed_out)
    ours.extend(*zip(*steps(space, 2, 7), strict=True))
    ours.sample(8), next(ours.batches(1, 8, np.random.default_rng(1), Terms()))
    th.testing.assert_close(handed_out, kept, rtol=0, atol=0)


def test_samples_follow_the_device_and_only_the_cpu_gets_float64():
    ours, _ = pair(spaces.Box(0, 1, (3,), np.float64), 4)
    for ours.device, dtype in (("cpu", th.float64), ("meta", th.float32), (th.device("meta"), th.float32)):
        for sample in (ours.sample(2), next(ours.batches(1, 2, np.random.default_rng(0), Terms()))[0]):
            assert (sample.observations.dtype, sample.rewards.device) == (dtype, th.device(ours.device))
    assert transfer.to_device([np.zeros(2, np.int64)], "meta")[0].dtype == th.int64


def test_a_cartpole_transition_takes_40_bytes_as_announced():
    buffer, step = TimelineReplayBuffer(100_000, VECTOR, ACTIONS, "cpu"), next(steps(VECTOR, 1, 1))
    tracemalloc.start()
    buffer.add(*step)
    taken, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert buffer.bytes_when_full(*step[:2]) == 41 * 100_000 == pytest.approx(taken, rel=0.01)


@pytest.mark.parametrize(
    "actions", [spaces.Discrete(129), spaces.Discrete(2, start=127), spaces.Discrete(9, start=-130)]
)
def test_narrow_storage_keeps_every_action(actions):
    every = np.arange(actions.n) + actions.start
    buffer, zeros = TimelineReplayBuffer(1, VECTOR, actions, "cpu", len(every)), np.zeros((len(every), 4))
    buffer.add(zeros, zeros, every, zeros[:, 0], zeros[:, 0], [{}] * len(every))
    assert buffer.transitions(np.arange(len(every))).actions.flatten().tolist() == every.tolist()


@pytest.mark.parametrize("width", [3, 8])
def test_a_large_buffer_finds_every_jump_and_survives_saving(width):
    space, rng, n_envs = spaces.Box(0, 255, (width,), np.uint8), np.random.default_rng(0), 1_001
    buffer, zeros = TimelineReplayBuffer(40 * n_envs, space, ACTIONS, "cpu", n_envs), np.zeros(n_envs)
    seen, jumps = rng.integers(0, 2, (51, n_envs, width), np.uint8), rng.random((50, n_envs)) < 0.1
    for step in range(50):
        buffer.add(seen[step], seen[step + 1] ^ jumps[step, :, None], zeros, zeros, zeros, [{}] * n_envs)
    buffer_file.save(buffer, file := io.BytesIO())
    file.seek(0)
    loaded = buffer_file.load(file, lambda _: TimelineReplayBuffer(10**5, space, ACTIONS, "cpu", n_envs), False)
    np.testing.assert_array_equal(loaded.observations[:40], seen[10:50])
    np.testing.assert_array_equal(loaded.timeline.ends[: 39 * n_envs], jumps[10:49].ravel())
    assert len(file.getvalue()) < 0.9 * buffer.bytes_when_full(seen[0], seen[1])


def test_growing_often_equals_starting_large_and_seldom_moves_the_arrays():
    grown, large = (TimelineReplayBuffer(size, VECTOR, ACTIONS, "cpu", 2, prioritized=True) for size in (2, 400))
    columns = []
    for count, step in enumerate(steps(VECTOR, 2, 300), 1):
        grown.resize(min(2 * count, 400))
        batches = []
        for buffer in (grown, large):
            buffer.n_steps = 3
            buffer.add(*step)
            batch, slots = next(buffer.batches(1, 4, np.random.default_rng(count), Terms(beta=0.5)))
            buffer.update_priorities(slots, batch.rewards.numpy())
            batches.append(batch)
        th.testing.assert_close(*batches)
        columns.append(grown.timeline.rewards)
    assert len(set(map(id, columns))) < 10
