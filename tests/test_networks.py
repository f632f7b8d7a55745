import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from tasks import GRID, IMAGE, QUICK, TEXTBOOK, VECTOR, BatchNormExtractor, Noise, Watch, policy_for, scramble
from torch import nn

from sb3_double import DHDDQL, DNDDQL, ComposedDQN, DoubleDQN, GridExtractor, Rainbow
from sb3_double.networks.layers import StackedLinear

BATCH_NORM = {"features_extractor_class": BatchNormExtractor}
KINDS = [(VECTOR, {}), (VECTOR, BATCH_NORM), (VECTOR, {"activation_fn": nn.PReLU}), (IMAGE, {}), (GRID, {})]


def touched_by_each_estimator(model, obs):
    """For each estimator, which single weights its values depend on."""
    parameters = list(model.q_net.parameters())
    values = model.q_net.values(obs)
    gradients = [th.autograd.grad(own.square().sum(), parameters, retain_graph=True) for own in values]
    return [th.cat([part.flatten() != 0 for part in own]) for own in gradients]


def some_observations(model):
    model.observation_space.seed(0)
    return th.as_tensor(np.stack([model.observation_space.sample() for _ in range(16)]))


@pytest.mark.parametrize(("space", "policy_kwargs"), KINDS)
@pytest.mark.parametrize("agent", [DNDDQL, DHDDQL])
def test_dh_shares_weights_and_dn_shares_none(agent, space, policy_kwargs):
    model = agent(policy_for(space), Noise(space), policy_kwargs=policy_kwargs, **QUICK)
    first, second = touched_by_each_estimator(model, some_observations(model))
    assert bool((first & second).any()) == (agent is DHDDQL)
    assert (first & ~second).any()
    th.testing.assert_close(*model.q_net.values(some_observations(model)))


@pytest.mark.parametrize(("shared_layers", "expected"), [(0, 0), (1, 3 * 64 + 64), ("all", 3 * 64 + 64 + 64 * 64 + 64)])
def test_shared_layers_counts_hidden_layers(shared_layers, expected):
    model = DNDDQL("MlpPolicy", Noise(), shared_layers=shared_layers, policy_kwargs={"activation_fn": nn.Tanh})
    first, second = touched_by_each_estimator(model, some_observations(model))
    assert (first & second).sum() == expected


@pytest.mark.parametrize(("space", "policy_kwargs"), KINDS)
@pytest.mark.parametrize("agent", [DNDDQL, DHDDQL])
def test_own_weights_learn_from_the_own_minibatch_alone(monkeypatch, agent, space, policy_kwargs):
    settings = {"learning_rate": 0.0, "max_grad_norm": np.inf, "policy_kwargs": policy_kwargs}
    model = agent(policy_for(space), Noise(space), **settings, **QUICK).learn(60)
    scramble(model)
    model.q_net.set_training_mode(False)
    first, second = touched_by_each_estimator(model, some_observations(model))
    one, other = (batch for batch, _ in model.parts.replay.batches(2, 8))
    assert not th.equal(*one.rewards)
    mixed = type(one)(*(th.cat([a.chunk(2)[0], b.chunk(2)[1]]) for a, b in zip(one[:5], other[:5], strict=True)))

    def gradient(batch):
        model.learner.update(batch)
        return th.cat([parameter.grad.flatten() for parameter in model.q_net.parameters()])

    before, after = gradient(one), gradient(mixed)
    assert before[first & ~second].any()
    th.testing.assert_close(before[first & ~second], after[first & ~second])
    assert not th.allclose(before[second & ~first], after[second & ~first])


@pytest.mark.parametrize(
    ("space", "policy_kwargs"),
    [(VECTOR, {}), (IMAGE, {}), (IMAGE, {"net_arch": [7], "features_extractor_kwargs": {"features_dim": 20}})],
)
def test_the_same_arguments_give_sb3s_network(space, policy_kwargs):
    models = [
        agent(policy_for(space), Noise(space), policy_kwargs=policy_kwargs, **QUICK) for agent in (DQN, ComposedDQN)
    ]
    stock, ours = ([parameter.numel() for parameter in model.q_net.parameters()] for model in models)
    assert stock == ours


def test_each_slice_starts_like_a_linear_layer():
    th.manual_seed(0)
    stacked, linear = StackedLinear(3, 400, 50, 50, None, 0), nn.Linear(400, 50)
    for weight in stacked.weight:
        assert weight.std().item() == pytest.approx(linear.weight.std().item(), rel=0.03)


@pytest.mark.parametrize("n_atoms", [None, 5])
@pytest.mark.parametrize("dueling", ["mean", "max"])
def test_dueling_joins_two_streams(dueling, n_atoms):
    model = DNDDQL("MlpPolicy", Noise(), dueling=dueling, n_atoms=n_atoms, policy_kwargs={"net_arch": [4]}, **TEXTBOOK)
    scramble(model)
    head, obs = model.q_net.head, some_observations(model)
    for k in range(2):
        hidden = (obs @ head.hidden[0].weight[k].T + head.hidden[0].bias[k].T).relu()
        value = hidden[:, :4] @ head.value.weight[k].T + head.value.bias[k].T
        advantages = (hidden[:, 4:] @ head.output.weight[k].T + head.output.bias[k].T).view(16, 3, -1)
        baseline = advantages.mean(1) if dueling == "mean" else advantages.max(1).values
        th.testing.assert_close(model.q_net.outputs(obs)[k], value[:, None] + advantages - baseline[:, None])


def test_dueling_scales_the_gradient_into_the_extractor():
    model = DoubleDQN("CnnPolicy", Noise(GRID), dueling=True)
    q_net, obs = model.q_net, some_observations(model)
    weight = q_net.features_extractor.cnn[0].weight
    (plain,) = th.autograd.grad(q_net.head(q_net.features_extractor(obs.float())[None], 1, None)[0].sum(), weight)
    (scaled,) = th.autograd.grad(q_net(obs).sum(), weight)
    th.testing.assert_close(scaled, plain / 2**0.5)


@pytest.mark.parametrize("n_quantiles", [None, 4])
def test_shared_bias_is_the_same_for_all_actions(n_quantiles):
    model = DoubleDQN("MlpPolicy", Noise(), shared_bias=True, n_quantiles=n_quantiles, policy_kwargs={"net_arch": []})
    outputs = model.q_net.outputs(th.zeros(1, 3))[0, 0]
    assert outputs.any()
    assert (outputs == outputs[0]).all()


def test_noise_equals_factorised_noise_on_the_weights():
    layer, x, noise = StackedLinear(2, 4, 3, 3, 0.5, 1), th.randn(2, 5, 4), th.randn(2, 1, 8)
    for k in range(2):
        noise_in, noise_out = noise[k, 0, 1:5], noise[k, 0, 5:]
        weight = layer.weight[k] + layer.weight_sigma[k] * th.outer(noise_out, noise_in)
        th.testing.assert_close(
            layer(x, noise)[k], x[k] @ weight.T + layer.bias[k].T + layer.bias_sigma[k].T * noise_out
        )
    assert (layer.weight_sigma == 0.5 / 4**0.5).all()


def test_noise_is_redrawn_for_every_step_environment_and_pass():
    model = Rainbow("MlpPolicy", Noise(), n_atoms=None, **QUICK).learn(40)
    assert model.exploration_rate == 0
    same_obs = np.zeros((64, 3), np.float32)
    assert len(set(model.predict(same_obs)[0])) > 1
    assert len({int(model.predict(same_obs[0])[0]) for _ in range(64)}) > 1
    assert (model.predict(same_obs, deterministic=True)[0] == model.q_values(same_obs[0]).argmax()).all()
    draws = [*model.learner.draw_noise()[:3], *model.learner.draw_noise()[:3]]
    assert len({draw.sum().item() for draw in draws}) == 6
    assert draws[0].square().mean() == pytest.approx((2 / np.pi) ** 0.5, rel=0.15)  # the mean of |normal|
    assert model.q_net.head.output.weight_sigma.grad.any()


@pytest.mark.parametrize("agent", [DoubleDQN, DNDDQL])
def test_a_users_extractor_trains_in_training_mode_and_its_buffers_reach_the_target(agent):
    model = agent("MlpPolicy", Noise(), policy_kwargs=BATCH_NORM, tau=0.5, **QUICK).learn(59)
    assert set(model.q_net.features_extractor.modes) == {(True, True), (False, False)}
    assert set(model.q_net_target.features_extractor.modes) == {(False, False)}
    model.policy.train()
    assert not any(module.training for module in model.q_net_target.modules())
    model.policy.update_target(0.5)
    assert model.q_net.features_extractor.calls == model._n_updates > 0
    th.testing.assert_close(dict(model.q_net.named_buffers()), dict(model.q_net_target.named_buffers()))


@pytest.mark.parametrize("n_envs", [1, 3])
def test_the_target_is_copied_on_time_whatever_the_update_period(n_envs):
    settings = {"target_update_interval": 10, "train_freq": 1, "learning_starts": 0} | TEXTBOOK
    model = DoubleDQN("MlpPolicy", make_vec_env(Noise, n_envs), **QUICK | settings)
    watch = Watch(lambda model: (model.num_timesteps, model.q_net_target.head.output.bias.sum().item()))
    model.learn(66, watch)
    changes = [step for (step, old), (_, new) in zip(watch.seen, watch.seen[1:], strict=False) if old != new]
    assert changes == [-(-due // n_envs) * n_envs for due in range(10, 61, 10)]


def test_tau_blends_the_target():
    model = DNDDQL("MlpPolicy", Noise(), tau=0.25, **QUICK | {"target_update_interval": 1})
    scramble(model)
    expected = 0.25 * model.q_net.parameters_to_vector() + 0.75 * model.q_net_target.parameters_to_vector()
    model.train_freq = model.train_freq._replace(frequency=1)
    np.testing.assert_allclose(model.learn(1).q_net_target.parameters_to_vector(), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("space", "channels_last"),
    [
        (spaces.Box(0, 1, (10, 10, 10), bool), True),
        (spaces.Box(0, 1, (10, 10, 4), bool), True),
        (spaces.Box(0, 1, (4, 10, 10), np.float32), False),
        (spaces.Box(0, 1, (6, 7, 2), np.int8), True),
        (spaces.Box(0, 255, (3, 7, 7), np.uint8), False),
    ],
)
def test_grids_find_their_channels(space, channels_last):
    extractor = DoubleDQN("CnnPolicy", Noise(space), **QUICK).learn(30).q_net.features_extractor
    assert isinstance(extractor, GridExtractor)
    assert extractor.channels_last == channels_last
