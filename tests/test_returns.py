import numpy as np
import pytest
import torch as th
from gymnasium.wrappers import TransformReward
from hypothesis import given
from hypothesis import strategies as st
from sb3_contrib.common.utils import quantile_huber_loss
from tasks import Counter, Noise, TwoArms

from sb3_double import C51, ComposedDQN, StepSchedule
from sb3_double.learning.batch import Batch
from sb3_double.learning.returns import Categorical, Quantile
from sb3_double.parts.return_range import move_atoms

on_and_between_atoms = st.one_of(st.integers(-12, 12).map(float), st.floats(-12, 12, width=32))


@given(on_and_between_atoms, st.one_of(st.sampled_from([0.0, 0.5, 1.0]), st.floats(0, 1)), st.integers(0, 100))
def test_projection_keeps_mass_and_mean(reward, discount, seed):
    returns = Categorical(11)
    returns.set_range(-5, 5)
    logits = th.randn(1, 11, generator=th.Generator().manual_seed(seed))
    expected, mean = np.zeros(11), 0.0
    for atom, mass in zip(range(-5, 6), logits.softmax(-1)[0].tolist(), strict=True):
        value = min(max(reward + discount * atom, -5), 5)
        mean += mass * value
        for index in range(11):
            expected[index] += mass * max(1 - abs(value - (index - 5)), 0)

    projected = returns.backup(logits, th.tensor([reward]), th.tensor([discount]))

    np.testing.assert_allclose(projected[0], expected, atol=1e-5)
    assert projected.min() >= 0
    assert projected.sum() == pytest.approx(1, abs=1e-5)
    assert returns.target_mean(projected).item() == pytest.approx(mean, abs=1e-4)


def test_quantile_loss_and_gradient_equal_sb3_contribs():
    generator = th.Generator().manual_seed(0)
    current = (2 * th.randn(16, 9, generator=generator)).requires_grad_()
    target = 2 * th.randn(16, 9, generator=generator)
    ours, theirs = Quantile(9).loss(current, target).mean(), quantile_huber_loss(current, target)
    th.testing.assert_close(ours, theirs)
    th.testing.assert_close(th.autograd.grad(ours, current), th.autograd.grad(theirs, current))


def on_two_arms(**options):
    settings = {"exploration_final_eps": 1.0, "learning_rate": StepSchedule(0.02, 0, 6000), "batch_size": 128}
    return ComposedDQN("MlpPolicy", TwoArms(), seed=0, policy_kwargs={"net_arch": [16]}, **settings, **options).learn(
        6000
    )


@pytest.mark.parametrize("options", [{"n_atoms": 21}, {"n_atoms": 13, "v_min": -1, "v_max": 11}, {"n_quantiles": 20}])
def test_a_two_peaked_return_is_recovered(options):
    model = on_two_arms(**options)
    values, probabilities = (array[0, 0, 0] for array in model.return_distribution(np.array(0)))
    assert probabilities[abs(values) < 1.1].sum() == pytest.approx(0.8, abs=0.06)
    assert probabilities[abs(values - 10) < 1.1].sum() == pytest.approx(0.2, abs=0.06)
    assert model.q_values(np.array(0))[0, 0, 0] == pytest.approx(values @ probabilities, abs=1e-4)


def test_the_default_loss_learns_the_mean_and_huber_does_not():
    np.testing.assert_allclose(on_two_arms().q_values(np.array(0))[0, 0], [2, 1], atol=0.25)
    np.testing.assert_allclose(
        on_two_arms(loss="huber", standardize=False).q_values(np.array(0))[0, 0], [0.25, 1], atol=0.1
    )


def constant_rewards(reward, **settings):
    env = TransformReward(Counter(length=4), reward)
    settings = {
        "gamma": 0.9,
        "learning_rate": 5e-3,
        "buffer_size": 400,
        "policy_kwargs": {"net_arch": [32]},
        "seed": 0,
    } | settings
    return C51("MlpPolicy", env, **settings)


@pytest.mark.parametrize("reward", [1e-4, 1, -5e4])
def test_the_range_closes_round_the_values_beyond_a_time_limit(reward):
    model = constant_rewards(lambda _: reward).learn(8_000)
    low, high = model.return_range
    assert low < 10 * reward < high < low + 20 * abs(reward)
    assert model.q_values(np.float32([1])).max() == pytest.approx(10 * reward, rel=0.03)


def test_the_range_shrinks_with_the_values():
    model = constant_rewards(lambda _: 1.0, gamma=0.98).learn(8_000)
    wide = model.return_range
    model.gamma = 0.5
    low, high = model.learn(8_000, reset_num_timesteps=False).return_range
    assert low < 2 < high < 4 < 30 < wide[1]


@pytest.mark.parametrize("options", [{}, {"dueling": True, "noisy": True, "shared_bias": True, "n_estimators": 2}])
@pytest.mark.parametrize(("middle", "width", "tolerance"), [(3, 20, 0.02), (0.3, 9, 0.02), (-4, 31, 0.1)])
def test_moving_the_atoms_keeps_the_distributions(options, middle, width, tolerance):
    """Only a coarser spacing has to lose something."""
    model = C51("MlpPolicy", Noise(), 0.01, gamma=0.7, v_min=-10, v_max=10, seed=0, **options).learn(2_000)
    before = model.return_distribution(np.ones(3))
    move_atoms(model.q_net, middle, width, Batch(model.replay_buffer.sample(64).observations, *[None] * 4))
    after, (low, high) = model.return_distribution(np.ones(3)), model.return_range
    assert (low + high) / 2 == pytest.approx(middle, abs=0.21)
    assert width <= high - low + 1e-4 < 2 * width
    means = [(x * p).sum(-1) for x, p in (before, after)]
    np.testing.assert_allclose(*means, atol=tolerance)
    np.testing.assert_allclose(*((x**2 * p).sum(-1) ** 0.5 for x, p in (before, after)), atol=0.1)


@pytest.mark.parametrize("peak", [35, 36])
def test_widening_keeps_a_value_whose_atom_is_dropped(peak):
    model, obs = C51("MlpPolicy", Noise(), v_min=-25, v_max=25, seed=0), th.rand(80, 3) * 2 - 1
    model.q_net.head.output.bias.data.view(3, 51)[:, peak] += 12
    move_atoms(model.q_net, 0, 90, Batch(obs[:64], *[None] * 4))
    np.testing.assert_allclose(model.q_values(obs[64:].numpy()), peak - 25, atol=0.2)


def test_a_chosen_range_that_is_too_narrow_gets_one_warning():
    with pytest.warns(UserWarning, match="v_min=-10 to v_max=10") as caught:
        C51("MlpPolicy", Counter(), v_min=-10, v_max=10, learning_starts=100).learn(3000)
    assert len(caught) == 1
