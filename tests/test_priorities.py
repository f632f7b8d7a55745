import copy

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from scipy import stats
from stable_baselines3.common.env_util import make_vec_env
from tasks import QUICK, Counter, Noise, Watch

from sb3_double import DHDDQL, DNDDQL, ClippedDoubleDQN, DoubleDQN, PrioritizedReplayBuffer, TimelineReplayBuffer
from sb3_double.replay.buffer import Terms
from sb3_double.replay.samplers import Proportional, Rank
from sb3_double.replay.tree import SumTree

KINDS = ["proportional", "rank"]


def filled(capacity, n_added, n_envs=1, **options):
    buffer = TimelineReplayBuffer(capacity, Counter.observation_space, spaces.Discrete(2), "cpu", n_envs, **options)
    add(buffer, n_added // n_envs)
    return buffer


def add(buffer, n_rows):
    zeros = np.zeros(buffer.n_envs)
    for _ in range(n_rows):
        buffer.add(zeros[:, None], zeros[:, None], zeros, zeros, zeros, [{}] * buffer.n_envs)


def probabilities(kind, errors, alpha):
    priorities = errors if kind == "proportional" else 1 / stats.rankdata(-errors)
    return priorities**alpha / (priorities**alpha).sum()


@pytest.mark.parametrize("capacity", [60, 1500])
@pytest.mark.parametrize("kind", KINDS)
def test_frequencies_and_weights_match_the_formula(kind, capacity):
    """Over three environments and after wrap-around."""
    rng = np.random.default_rng(0)
    buffer = filled(capacity, 2 * capacity + 9, n_envs=3, prioritized=kind, alpha=0.6)
    errors = rng.permutation(np.linspace(0.1, 5, capacity))
    buffer.draw(1, rng)
    buffer.update_priorities(np.arange(capacity)[None], errors[None])
    expected = probabilities(kind, errors, 0.6)

    # Minibatches of one are independent draws, and larger ones are stratified.
    for slots in (buffer.draw(1, rng, 15_000), buffer.draw(32, rng, 1_000)):
        assert stats.chisquare(np.bincount(slots.ravel(), minlength=capacity), expected * slots.size).pvalue > 0.01
    weights = (capacity * expected[slots[0]]) ** -0.7
    np.testing.assert_allclose(buffer.importance_weights(slots[0], 0.7), weights / weights.max(), rtol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_full_correction_gives_the_uniform_gradient(kind):
    model = DoubleDQN("MlpPolicy", Noise(), prioritized=kind, **QUICK | {"buffer_size": 40}).learn(100)
    buffer, loss = model.replay_buffer, model.learner.loss

    def gradient(batch):
        value, _ = loss(batch, model.learner.draw_noise())
        return th.cat([part.flatten() for part in th.autograd.grad(value, list(model.q_net.parameters()))])

    batch, slots = next(buffer.batches(1, 100_000, np.random.default_rng(0), Terms()))
    masses = buffer.samplers[0].masses(np.arange(40))
    largest_weight = masses.sum() / (40 * masses.min())
    every_slot_once = np.unique(slots, return_index=True)[1]
    fields = (
        batch[0][every_slot_once],
        batch[1][every_slot_once],
        *(field[:, every_slot_once] for field in batch[2:5]),
    )
    uniform = gradient(type(batch)(*fields))
    assert (gradient(batch) * largest_weight - uniform).norm() < 0.005 * uniform.norm()
    assert (gradient(batch._replace(weights=None)) - uniform).norm() > 0.1 * uniform.norm()


@pytest.mark.parametrize("sampler_class", [Proportional, Rank])
def test_a_million_updates_leave_no_drift_and_no_empty_slot(sampler_class):
    rng, sampler = np.random.default_rng(0), sampler_class(50_000, 1.0)
    owned = rng.random(40_000) < 0.5
    sampler.enter(np.arange(40_000), owned)
    for _ in range(1_000):
        slots = sampler.draw(1_000, rng)
        assert owned[slots].all()
        sampler.update(slots, 10.0 ** rng.uniform(-8, 8, 1_000))
    tree = sampler._masses
    assert owned[tree.find(np.array([0.0, np.nextafter(1, 0), 1.0]))].all()
    assert tree.top.sum() == pytest.approx(tree.leaves.sum(), rel=1e-12)


def test_the_tree_finds_what_a_running_total_does_and_can_be_copied():
    rng, tree = np.random.default_rng(0), copy.deepcopy(SumTree(40_000))
    values = rng.integers(0, 3, 40_000).astype(float)
    tree.set(np.arange(40_000), values)
    fractions = rng.random(5_000)
    np.testing.assert_array_equal(tree.find(fractions), values.cumsum().searchsorted(fractions * values.sum(), "right"))


@pytest.mark.parametrize("kind", KINDS)
def test_new_transitions_enter_at_the_present_largest_priority(kind):
    rng, buffer = np.random.default_rng(0), filled(2_000, 3, prioritized=kind)
    buffer.draw(1, rng)
    for errors in ([1000, 1, 2], [0.1, 0.3, 0.2]):
        buffer.update_priorities(np.array([[0, 1, 2]]), np.array([errors]))
    add(buffer, 1)
    buffer.draw(1, rng)
    masses = buffer.samplers[0].masses(np.arange(4))
    assert masses[3] == masses.max() == (pytest.approx(0.3**0.6, rel=1e-4) if kind == "proportional" else 1)


def test_each_stream_has_its_own_priorities_and_a_shared_one_takes_the_larger():
    errors, rng = np.array([[1.0, 5.0], [3.0, 2.0]]), np.random.default_rng(0)
    for n_streams, expected in ((2, errors), (1, [[3, 5]])):
        buffer = filled(2, 2, prioritized=True, n_streams=n_streams)
        buffer.draw(1, rng)
        buffer.update_priorities(np.array([[0, 1]] * n_streams), errors)
        np.testing.assert_allclose([sampler.errors for sampler in buffer.samplers], expected, rtol=1e-5)


@pytest.mark.parametrize("agent", [DoubleDQN, DNDDQL, ClippedDoubleDQN])
def test_a_priority_is_the_size_of_the_td_error(agent):
    model = agent("MlpPolicy", Noise(), prioritized=True, gamma=0, learning_rate=0, standardize=False, **QUICK).learn(
        60
    )
    model.train(1, 5_000)
    sample = model.replay_buffer.transitions(np.arange(60))
    values = model.q_values(sample.observations.numpy())[:, np.arange(60), sample.actions.flatten()]
    errors = np.abs(values - sample.rewards.flatten().numpy())
    expected = errors.max(0, keepdims=True) if model.shared_batch else errors
    np.testing.assert_allclose([sampler.errors[:60] for sampler in model.replay_buffer.samplers], expected, atol=1e-5)


def test_beta_rises_to_one():
    watch = Watch(lambda model: model.current_beta)
    model = DoubleDQN("MlpPolicy", Noise(), prioritized=True, **QUICK).learn(100, watch)
    np.testing.assert_allclose([*watch.seen, model.current_beta], np.linspace(0.4, 1, 101))


def test_the_buffer_class_means_the_option():
    kwargs = {"replay_buffer_class": PrioritizedReplayBuffer, "replay_buffer_kwargs": {"alpha": 0.3, "beta": 0.2}}
    by_class = DNDDQL("MlpPolicy", Noise(), **kwargs, **QUICK).learn(100)
    by_option = DNDDQL("MlpPolicy", Noise(), prioritized=True, priority_alpha=0.3, priority_beta=0.2, **QUICK).learn(
        100
    )
    np.testing.assert_array_equal(by_class.q_net.parameters_to_vector(), by_option.q_net.parameters_to_vector())


@pytest.mark.parametrize("prioritized", [False, *KINDS])
@pytest.mark.parametrize("partition", ["transition", "episode"])
@pytest.mark.parametrize("agent", [DNDDQL, DHDDQL])
def test_no_transition_enters_both_losses(monkeypatch, agent, partition, prioritized):
    """Rewards tell transitions apart, also after the buffer has wrapped round."""
    model = agent("MlpPolicy", make_vec_env(Noise, 2), partition=partition, prioritized=prioritized, **QUICK)
    seen, update = [set(), set()], model.learner.update

    def watched(batch):
        for own, rewards in zip(seen, batch.rewards.tolist(), strict=True):
            own.update(rewards)
        return update(batch)

    monkeypatch.setattr(model.learner, "update", watched)
    model.learn(600)
    assert not seen[0] & seen[1]
    assert min(map(len, seen)) > 150


def test_episodes_have_one_owner():
    model = DNDDQL("MlpPolicy", make_vec_env(lambda: Counter(3), 2), partition="episode", **QUICK).learn(24)
    assert model.replay_buffer.timeline.owners[:24].reshape(-1, 2).T.tolist() == [
        [0, 0, 0, 1, 1, 1] * 2,
        [1, 1, 1, 0, 0, 0] * 2,
    ]


def test_an_endless_episode_cannot_be_partitioned_by_episode():
    with pytest.raises(ValueError, match="one episode fills the whole buffer"):
        DNDDQL("MlpPolicy", Counter(), partition="episode", **QUICK).learn(300)


@pytest.mark.parametrize("kind", KINDS)
def test_growing_keeps_priorities_and_owners(kind):
    rng, buffer = np.random.default_rng(0), filled(60, 90, n_envs=3, prioritized=kind, partition="transition")
    buffer.draw(1, rng)
    buffer.update_priorities(np.arange(60)[None], rng.random((1, 60)))
    add(buffer, 2)
    twin = copy.deepcopy(buffer)
    buffer.resize(3_000)
    for each in (buffer, twin):
        each.draw(1, rng)
    slots, twin_slots = buffer.timeline.newest(60), twin.timeline.newest(60)
    np.testing.assert_array_equal(buffer.samplers[0].masses(slots), twin.samplers[0].masses(twin_slots))
    add(buffer, 900)
    assert (buffer.size(), buffer.buffer_size, buffer.full) == (920, 1_000, False)
