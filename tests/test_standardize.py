"""An agent learns alike in any units, and still speaks the task's."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation, TransformReward
from tasks import GRID, IMAGE, QUICK, VECTOR, Counter, Noise, policy_for

from sb3_double import C51, DHDDQL, DNDDQL, DoubleDQN, Rainbow
from sb3_double.learning.standardization import InputScale, RewardUnit


def in_units(env, gain=1.0, origin=0.0, reward_gain=1.0, dtype=np.float32):
    space = spaces.Box(-np.inf, np.inf, env.observation_space.shape, dtype)
    env = TransformObservation(env, lambda obs: (obs.astype(float) * gain + origin).astype(dtype), space)
    return TransformReward(env, lambda reward: reward * reward_gain)


@pytest.mark.parametrize(
    ("agent", "space", "options"),
    [
        (DoubleDQN, VECTOR, {"loss": "huber", "prioritized": True}),
        (DHDDQL, VECTOR, {"n_quantiles": 5, "dueling": True, "n_steps": 3, "shared_bias": True}),
        (Rainbow, VECTOR, {}),
        (DNDDQL, GRID, {}),
    ],
)
def test_a_run_is_the_same_in_other_units(agent, space, options):
    """Powers of two change no rounding, so the runs must agree to the last bit."""
    gain, reward_gain = 2.0 ** np.array([-14, 0, 20]) if space is VECTOR else 2.0**-9, 2.0**-17
    plain, scaled = (
        agent(policy_for(space), in_units(Noise(space), a, 0, b), **QUICK | options | {"exploration_fraction": 1})
        for a, b in ((1, 1), (gain, reward_gain))
    )
    for model in (plain, scaled):
        model.exploration_schedule, model.learning_starts = lambda _: 1.0, 40
        model.learn(400)
    obs = np.float32([space.sample() for _ in range(5)])
    np.testing.assert_allclose(scaled.q_values(obs * gain) / reward_gain, plain.q_values(obs), atol=1e-5)
    np.testing.assert_allclose(
        scaled.return_distribution(obs * gain)[0] / reward_gain, plain.return_distribution(obs)[0], atol=1e-5
    )
    logs = plain.logger.name_to_value, scaled.logger.name_to_value
    for name, power in {
        "q_mean": 1,
        "td_error": 1,
        "loss": 0 if plain.n_atoms else 1 if plain.n_quantiles else 2,
    }.items():
        assert logs[1][f"train/{name}"] == pytest.approx(logs[0][f"train/{name}"] * reward_gain**power, rel=1e-4, abs=0)


@pytest.mark.parametrize(("origin", "dtype"), [(300.0, np.float32), (1.7e9, np.float64)])
def test_the_origin_does_not_matter(origin, dtype):
    plain, moved = (
        DoubleDQN("MlpPolicy", in_units(Noise(), 1, shift, 1, dtype), exploration_final_eps=1, **QUICK).learn(60)
        for shift in (0, origin)
    )
    obs = np.array([[0.5, -0.25, 0.125]], dtype)
    np.testing.assert_allclose(moved.q_values(obs + dtype(origin)), plain.q_values(obs), atol=0.01)


def test_the_statistics_are_those_of_the_weighted_samples():
    rng, scale = np.random.default_rng(0), InputScale(th.empty(1, 3))
    samples = [rng.normal([index, 1e15, 0], [5, 1e14, 1e-25], (400, 3)) for index in range(12)]
    for rows in samples:
        scale.observe(th.tensor(rows, dtype=th.float32))
    rows, weights = np.concatenate(samples), np.arange(1, 13).repeat(400)
    mean = np.average(rows, 0, weights)
    np.testing.assert_allclose(scale.mean[0], mean, rtol=1e-3)
    np.testing.assert_allclose(1 / scale.gain[0], np.average((rows - mean) ** 2, 0, weights) ** 0.5, rtol=1e-3)


def test_constant_and_rare_features_stay_moderate():
    scale, rows = InputScale(th.empty(1, 2)), th.zeros(10_000, 2) + th.tensor([123.456, 0])
    rows[0, 1] = 1
    for _ in range(3):
        scale.observe(rows)
    assert scale(th.tensor([[1e9, 1.0]])).tolist() == [[0, pytest.approx(10, abs=0.01)]]


def test_an_outlier_fades():
    scale, rng = InputScale(th.empty(1, 1)), th.Generator().manual_seed(0)
    scale.observe(th.tensor([[0.0], [1e3]]))
    for _ in range(1_000):
        scale.observe(th.randn(64, 1, generator=rng))
    assert scale.gain.item() > 0.5


def test_pictures_lose_their_background_and_keep_one_scale_for_each_channel():
    space = spaces.Box(0, 255, (2, 36, 36), np.uint8)
    background = np.random.default_rng(0).integers(100, 200, space.shape)
    env = TransformObservation(Noise(IMAGE), lambda obs: np.uint8(background + obs // [[[128]], [[8]]]), space)
    model = DoubleDQN("CnnPolicy", env, **QUICK).learn(80)
    inputs = model.q_net.preprocess(model.replay_buffer.sample(500).observations)
    assert inputs.mean(0).abs().max() < 0.8
    np.testing.assert_allclose(inputs.std((0, 2, 3)), 1, atol=0.05)
    assert model.q_net.inputs.scale.gain.unique().numel() == 2


def test_the_unit_waits_for_a_reward_and_then_follows_the_rewards():
    unit = RewardUnit(3)
    assert (unit.observe(th.zeros(2, 4)), unit.inverse) == (1, 0)
    for step in range(400):
        unit.observe(th.tensor([[3e-6, -4e-6]]) * (1 if step < 10 else 100))
    assert unit.size == pytest.approx(3 * 12.5**0.5 * 1e-4, rel=1e-3)


@pytest.mark.parametrize("options", [{}, {"dueling": "max", "noisy": True, "n_quantiles": 3}])
def test_a_new_unit_keeps_the_learned_values(options):
    model, obs = DNDDQL("MlpPolicy", Noise(), **QUICK, **options).learn(20), np.ones(3)
    batch, _ = next(model.parts.replay.batches(1, 8))
    batch = batch._replace(next_observations=batch.observations)
    model.learner.observe(batch)
    before, size = model.q_values(obs), model.q_net.returns.unit.size.item()
    model.learner.observe(batch._replace(rewards=batch.rewards * 1000))
    assert model.q_net.returns.unit.size > 100 * size
    np.testing.assert_allclose(model.q_values(obs), before, atol=1e-4)
    th.testing.assert_close(model.q_net_target.state_dict(), model.q_net.state_dict())


@pytest.mark.parametrize("agent", [DoubleDQN, C51])
@pytest.mark.parametrize(("early", "late"), [(0, 1e-5), (0, 1e5), (1e-2, 1e3)])
def test_rewards_that_come_late_or_grow_are_learned(agent, early, late):
    task = Counter(length=5)
    env = TransformReward(task, lambda _: late if task.total > 1_000 else early)
    model = agent("MlpPolicy", env, gamma=0.5, buffer_size=500, seed=0).learn(5_000)
    assert model.q_values(np.float32([2])).max() == pytest.approx(2 * late, rel=0.1)


@pytest.mark.parametrize("agent", [DNDDQL, DHDDQL])
def test_layer_norm_normalises_each_estimators_rows_apart(agent):
    model = agent("MlpPolicy", Noise(), identical_init=False, layer_norm=True, policy_kwargs={"net_arch": [8]}, seed=0)
    head, obs = model.q_net.head, th.randn(5, 3, generator=th.Generator().manual_seed(0))
    for estimator in range(2):
        own = estimator if agent is DNDDQL else 0
        hidden = obs @ head.hidden[0].weight[own].T + head.hidden[0].bias[own, :, 0]
        hidden = (hidden - hidden.mean(1, keepdim=True)) / (hidden.var(1, correction=0, keepdim=True) + 1e-5).sqrt()
        expected = hidden.relu() @ head.output.weight[estimator].T + head.output.bias[estimator, :, 0]
        np.testing.assert_allclose(model.q_values(obs.numpy())[estimator], expected.detach(), atol=1e-5)


def test_inner_spares_the_last_of_several_layers_and_is_the_default_on_vectors():
    def follows_the_scale_of(layer, **options):
        model = DoubleDQN("MlpPolicy", Noise(), seed=0, **options)
        before = model.q_values(np.ones(3))
        for weight in model.q_net.head.hidden[layer].parameters():
            weight.data *= 4
        return not np.allclose(model.q_values(np.ones(3)), before, atol=1e-3)

    assert [follows_the_scale_of(0), follows_the_scale_of(1)] == [False, True]
    assert not follows_the_scale_of(1, layer_norm=True)
    assert not follows_the_scale_of(0, policy_kwargs={"net_arch": [8]})


def test_the_buffer_keeps_raw_data():
    env = in_units(gym.wrappers.TimeLimit(Counter(), 50), 1e4, 7, 1e-4)
    sample = DoubleDQN("MlpPolicy", env, **QUICK).learn(60).replay_buffer.transitions(np.array([3]))
    assert (sample.observations.item(), sample.rewards.item()) == (30_007, pytest.approx(1e-4))
