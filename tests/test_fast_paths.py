"""No fast path changes the answer: each against the plain float32 update on the same batches."""

import copy
import shutil
import subprocess
import sys
from functools import partial
from unittest.mock import Mock, patch

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from tasks import GRID, IMAGE, QUICK, VECTOR, BatchNormExtractor, Noise, Watch, assert_same_weights, policy_for
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from sb3_double import C51, DHDDQL, DNDDQL, ClippedDoubleDQN, DoubleDQN, Rainbow
from sb3_double.fast import blocks, kernels, patches, proven
from sb3_double.fast.proven import Proven
from sb3_double.networks.inputs import floats_channels_last
from sb3_double.replay.transfer import in_one_transfer

needs_compiler = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("g++"), reason="no C++ compiler")
SLOPED = nn.LeakyReLU
MIX = {"dueling": "max", "prioritized": True, "n_steps": 3, "n_atoms": 11, "noisy": True, "action_masking": True}


def spy_on(monkeypatch, module, name):
    spy = Mock(wraps=getattr(module, name))
    monkeypatch.setattr(module, name, lambda *args, **kwargs: spy(*args, **kwargs))  # still a function
    return spy


def gradient_errors(agent, space, fast, **options):
    """For several updates from equal weights: how far the gradient is from the plain one, relative to its norm."""
    plain, quick = (
        agent(policy_for(space), Noise(space, masked="action_masking" in options), **QUICK | options | mode).learn(20)
        for mode in ({"eager": True, "device": "cpu"}, {"device": "cpu"} | fast)
    )
    errors = []
    for _ in range(4):
        quick.policy.load_state_dict(plain.policy.state_dict())
        gradients = []
        for model in (plain, quick):
            model.train(1, 32)
            gradients.append(th.cat([parameter.grad.flatten().cpu() for parameter in model.q_net.parameters()]))
        errors.append(((gradients[0] - gradients[1]).norm() / gradients[0].norm()).item())
    return quick, max(errors)


@pytest.mark.parametrize(
    ("agent", "space", "options"),
    [
        (DoubleDQN, VECTOR, {"max_grad_norm": 0.01}),
        (DoubleDQN, VECTOR, {"loss": "huber", "shared_bias": True, "policy_kwargs": {"net_arch": [256, 256]}}),
        (DNDDQL, VECTOR, MIX),
        (DNDDQL, VECTOR, {"policy_kwargs": {"net_arch": [1, 1], "activation_fn": nn.Tanh}}),
        (DHDDQL, spaces.Discrete(5, start=1), {"n_quantiles": 5, "dueling": True}),
        (ClippedDoubleDQN, spaces.MultiBinary(3), {"policy_kwargs": {"activation_fn": nn.ELU}}),
        (ClippedDoubleDQN, VECTOR, {"target_rule": "maxmin", "policy_kwargs": {"activation_fn": nn.LeakyReLU}}),
        (Rainbow, GRID, {}),
        (Rainbow, IMAGE, {}),
        (C51, spaces.Box(0, 255, (3, 7, 7), np.uint8), {}),
    ],
)
def test_a_recording_gives_the_plain_gradient_and_actions(agent, space, options):
    model, error = gradient_errors(agent, space, {}, **options)
    assert error < 1e-5
    assert len(model.learner.shortcuts.recorded_gradients.recordings) == 1
    for _ in range(3):
        obs = np.stack([space.sample() for _ in range(2)])
        np.testing.assert_allclose(model.learner.scores(obs), model.q_values(obs).sum(0), atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "geometry", "by_patches"),
    [
        ((5, 4, 10, 10), {}, True),
        ((1, 1, 3, 7), {}, True),
        ((2, 3, 3, 2), {}, True),  # one position
        ((2, 40, 30, 30), {}, False),
        ((2, 4, 6, 6), {"stride": 2}, False),
        ((2, 4, 6, 6), {"padding": 1}, False),
        ((2, 4, 6, 6), {"dilation": 2}, False),
        ((2, 4, 6, 6), {"groups": 2}, False),
        ((2, 4, 6, 6), {"bias": False}, False),
    ],
)
@pytest.mark.parametrize("layout", [th.contiguous_format, th.channels_last])
def test_a_recorded_convolution_equals_torchs(shape, geometry, by_patches, layout, monkeypatch):
    cut, gradients = (spy_on(monkeypatch, patches, name) for name in ("_cut", "_gradients"))
    th.manual_seed(0)
    layer = nn.Conv2d(shape[1], 6, (3, 2), **geometry)

    def maps_and_gradients(x):
        maps = layer(x.contiguous(memory_format=layout))
        return maps.detach(), *th.autograd.grad(maps.sin().sum(), list(layer.parameters()))

    recorded = Proven(maps_and_gradients, layer)
    for _ in range(3):
        x = th.randn(shape)
        layer.load_state_dict({name: th.randn_like(value) / 10 for name, value in layer.state_dict().items()})
        th.testing.assert_close(recorded(x.numpy()), maps_and_gradients(x), rtol=1e-4, atol=1e-4)
    assert cut.call_count == gradients.call_count == by_patches


def test_patches_are_cut_again_for_other_rows_other_filters_or_changed_values():
    th.manual_seed(0)
    layers = nn.ModuleList([nn.Conv2d(2, 3, (2, 3)), nn.Conv2d(2, 3, (3, 2))])

    @th.no_grad()
    def maps(x):
        first, second = (x + 1).chunk(2)
        before = layers[0](first), layers[0](second), layers[1](first), layers[0](first.mT)
        return *before, layers[0](first.mul_(2))

    recorded = Proven(maps, layers)
    for x in th.randn(3, 4, 2, 5, 5):
        th.testing.assert_close(recorded(x.numpy()), maps(x))


def test_reused_memory_never_holds_two_live_results():
    def tangle(x, order):
        values = [x + 1]
        for step in order:
            left, right = values[step[0] % len(values)], values[step[1] % len(values)]
            if step[2] % 4 == 0 and left is not right:
                left.mul_(0.5)
            values.append((left.T, th.cat([left, right])[2:6], left.sin() + right, left - right)[step[2] % 4])
        return values[-1] + values[len(values) // 2], values[1]

    rng = np.random.default_rng(0)
    for order in rng.integers(100, size=(30, 20, 3)).tolist():
        recorded = Proven(partial(tangle, order=order), nn.Identity())
        for x in rng.standard_normal((2, 4, 4), np.float32):
            th.testing.assert_close(recorded(x), tangle(th.from_numpy(x), order))


@pytest.mark.parametrize("shape", [(128, 1024, 32), (32, 128, 1024), (203, 130, 33), (33, 130, 203), (1, 700, 999)])
@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
def test_blocks_give_the_whole_product(shape, orders):
    left, right = np.empty(shape[:2], np.float32, orders[0]), np.empty(shape[1:], np.float32, orders[1])
    out = np.full(shape[::2], np.nan, np.float32)
    calls = blocks.product(out, left, right)
    rng = np.random.default_rng(0)
    left[:], right[:] = rng.integers(-9, 10, left.shape), rng.integers(-9, 10, right.shape)
    for call in calls:
        call()
    np.testing.assert_array_equal(out, left.astype(int) @ right.astype(int))


@pytest.mark.parametrize(
    ("agent", "space", "options"),
    [
        (DoubleDQN, VECTOR, {"policy_kwargs": {"net_arch": [256, 300]}, "max_grad_norm": 0.01}),
        (DNDDQL, spaces.Box(0, 1, (10, 10, 4), bool), {}),
        (DHDDQL, spaces.Box(0, 1, (10, 10, 6), bool), {}),
        (Rainbow, spaces.Box(0, 1, (10, 10, 4), bool), {}),
    ],
)
def test_blocks_give_the_plain_gradient(agent, space, options, monkeypatch):
    product = spy_on(monkeypatch, blocks, "product")
    monkeypatch.setattr(blocks, "are_fast", lambda: True)
    assert gradient_errors(agent, space, {}, **options)[1] < 1e-4
    assert product.called


@pytest.mark.parametrize(
    "optimizer_kwargs",
    [{}, {"betas": (0.5, 0.9), "eps": 0.01}, {"weight_decay": 0.1}, {"amsgrad": True}, {"maximize": True}],
)
def test_a_whole_run_equals_the_plain_one(optimizer_kwargs):
    settings = QUICK | {"gradient_steps": 3, "optimizer_kwargs": optimizer_kwargs}
    plain, quick = (DNDDQL("MlpPolicy", Noise(), eager=eager, **settings).learn(100) for eager in (True, False))
    assert_same_weights(plain, quick, atol=1e-4)


def test_gathering_a_burst_at_once_equals_one_update_at_a_time():
    together, singly = (DNDDQL("MlpPolicy", Noise(), noisy=True, **QUICK).learn(40) for _ in range(2))
    together.train(7, 5)
    for _ in range(7):
        singly.train(1, 5)
    assert_same_weights(together, singly)


def replace_weights(model):
    model.q_net.load_from_vector(model.q_net.parameters_to_vector() * 0.5)


def freeze_a_layer(model):
    model.q_net.head.hidden[0].requires_grad_(False)


def hook_a_layer(model):
    model.q_net.head.hidden[0].register_forward_hook(lambda module, inputs, output: output * 0.5)


def hook_a_weight(model):
    model.q_net.head.output.weight.register_hook(lambda gradient: -gradient)


def hook_the_optimizer(model):
    model.policy.optimizer.register_step_pre_hook(lambda optimizer, *_: optimizer.zero_grad())


def replace_the_optimizer(model):
    model.policy.optimizer = th.optim.SGD(model.q_net.head.output.parameters())


def transpose_a_weights_memory(model):
    weight = model.q_net.head.hidden[1].weight
    weight.data = weight.data.mT.contiguous().mT
    model.policy.optimizer.state.clear()


def parametrize_a_layer(model):
    for network in (model.q_net, model.q_net_target):
        nn.utils.parametrizations.spectral_norm(network.head.hidden[1], dim=1)


def hook_an_accumulated_gradient(model):
    def erase(weight):
        weight.grad.zero_()

    model.q_net.head.hidden[0].weight.register_post_accumulate_grad_hook(erase)


def hook_all_layers(model):
    return nn.modules.module.register_module_forward_hook(lambda layer, _, y: y / 2 if type(layer) is SLOPED else y)


def hook_all_optimizers(model):
    def clamp(optimizer, *_):
        for weight in optimizer.param_groups[0]["params"]:
            weight.data.clamp_(-0.05, 0.05)

    return register_optimizer_step_post_hook(clamp)


def patch_a_layer(model):
    model.q_net.head.activations[0].forward = th.tanh


def patch_a_class(model):
    (patcher := patch.object(SLOPED, "forward", lambda _, x: x * (model.num_timesteps % 3))).start()
    return Mock(remove=patcher.stop)


def change_a_slope(model):
    model.q_net.head.activations[1].negative_slope = 0.5


def switch_to_huber(model):
    model.q_net.returns.huber = True


def rebind_a_targets_weight(model):
    model.q_net_target.head.output.bias = nn.Parameter(th.full_like(model.q_net.head.output.bias, 5))


def insert_a_layer_with_modes(model):
    model.q_net.head.activations[0] = nn.Dropout(0.5)


@pytest.mark.parametrize(
    "meddle",
    [
        *(replace_weights, freeze_a_layer, hook_a_layer, hook_a_weight, hook_the_optimizer, replace_the_optimizer),
        *(transpose_a_weights_memory, parametrize_a_layer, hook_an_accumulated_gradient, hook_all_layers),
        *(hook_all_optimizers, patch_a_layer, patch_a_class, change_a_slope, switch_to_huber),
        *(rebind_a_targets_weight, insert_a_layer_with_modes),
    ],
)
def test_changes_in_the_middle_of_a_run_take_effect(meddle):
    def run(eager):
        settings = QUICK | {"eager": eager, "policy_kwargs": {"activation_fn": SLOPED}, "exploration_fraction": 0}
        model, handles = DoubleDQN("MlpPolicy", Noise(), **settings), []
        # Just before an update.
        model.learn(100, Watch(lambda model: model.num_timesteps == 52 and handles.append(meddle(model))))
        for handle in filter(None, handles):
            handle.remove()
        return model

    assert_same_weights(run(eager=True), run(eager=False), atol=1e-4)


class Vouched(BaseFeaturesExtractor):
    recordable = True

    def __init__(self, space, work=lambda x: x.clamp(min=-0.5) * x[:, [0]]):
        super().__init__(space, 6)
        self.layers, self.work = nn.Sequential(nn.Linear(3, 6), nn.LayerNorm(6), nn.GELU()), work

    def forward(self, obs):
        return self.work(self.layers(obs))


class Unvouched(Vouched):
    pass


@pytest.mark.parametrize(("extractor", "n_called"), [(Vouched, 0), (Unvouched, 4)])
def test_an_own_extractor_is_recorded_only_on_its_own_word(extractor, n_called):
    model, error = gradient_errors(DNDDQL, VECTOR, {}, policy_kwargs={"features_extractor_class": extractor})
    assert error < 1e-5
    assert len(model.learner.shortcuts.recorded_gradients.recordings) == 1
    assert len(model.learner.shortcuts._callouts.extractors) == n_called
    obs = np.ones((1, 3), np.float32)
    np.testing.assert_allclose(model.learner.scores(obs), model.q_values(obs).sum(0), atol=1e-5)


class Wilful(BatchNormExtractor):
    """It has modes, chance, state in Python and a branch on values, and it writes into its input."""

    def forward(self, obs):
        obs = th.cat([*obs.values()], 1) if isinstance(obs, dict) else obs
        features = super().forward(obs.mul_(1 + len(self.modes) % 3))
        return nn.functional.dropout(features if obs.sum() > 0 else -features, 0.3, self.training)

    def __init__(self, space):
        super().__init__(spaces.flatten_space(space))


@pytest.mark.parametrize(
    ("agent", "space", "options"),
    [
        (DoubleDQN, VECTOR, {"max_grad_norm": 0.01, "standardize": False}),
        (DoubleDQN, spaces.Dict(a=VECTOR, b=spaces.Box(-1, 1, (2,))), {"dueling": True}),
        (DoubleDQN, spaces.Box(-1e-4, 1e-4, (3,)), {}),
        (DoubleDQN, VECTOR, {"memory": "gru"}),
        (DNDDQL, VECTOR, {"prior_scale": 1.0}),
        (DHDDQL, VECTOR, {}),
    ],
)
def test_an_unmarked_extractor_gets_the_plain_calls_within_a_recording(agent, space, options):
    # Adam would blow up the rounding errors in the gradient of a bias before batch normalisation, which is 0.
    settings = QUICK | options | {"policy_kwargs": {"features_extractor_class": Wilful}, "optimizer": "sgd"}
    plain, quick = (agent("MlpPolicy", Noise(space), eager=eager, **settings).learn(60) for eager in (True, False))
    shortcuts = quick.learner.shortcuts
    assert shortcuts.recorded_gradients.recordings and shortcuts.recorded_scores.recordings
    for name in ("q_net", "q_net_target"):
        assert getattr(plain, name).features_extractor.modes == getattr(quick, name).features_extractor.modes
    assert_same_weights(plain, quick, atol=1e-4, rtol=1e-3)


def test_changes_to_an_unmarked_extractor_take_effect():
    def meddle(model):
        layers = model.q_net.features_extractor.layers
        if model.num_timesteps == 32:
            layers[0].weight.register_hook(lambda gradient: -gradient)
        elif model.num_timesteps in (40, 52):
            layers.requires_grad_(model.num_timesteps == 52)

    settings = QUICK | {"policy_kwargs": {"features_extractor_class": Unvouched}}
    models = [DoubleDQN("MlpPolicy", Noise(), eager=eager, **settings).learn(70, Watch(meddle)) for eager in (1, 0)]
    assert_same_weights(*models, atol=1e-4)


def test_features_of_another_shape_than_declared_are_refused():
    extractor = {"features_extractor_class": Unvouched, "features_extractor_kwargs": {"work": lambda x: x[:, :1]}}
    with pytest.raises(ValueError, match="features_dim"):
        DoubleDQN("MlpPolicy", Noise(), policy_kwargs=extractor, standardize=False, **QUICK).learn(30)


@pytest.mark.parametrize(
    "work", [lambda x: x + 1e-9 * th.randn_like(x), lambda x: x if x.max() < 9 else -x, lambda x: x + x[x > 9].sum()]
)
def test_a_word_that_is_plainly_false_is_not_taken(work):
    extractor = {"features_extractor_class": Vouched, "features_extractor_kwargs": {"work": work}}
    with pytest.warns(UserWarning, match="is random, or reads values in Python"):
        DoubleDQN("MlpPolicy", Noise(), policy_kwargs=extractor, **QUICK).learn(30)


def test_a_rebound_buffer_and_a_replaced_weight_are_acted_on_at_once():
    model, obs = C51("MlpPolicy", Noise(), **QUICK).learn(40), np.ones((1, 3), np.float32)
    for replace in (
        lambda: setattr(model.q_net.returns, "atoms", model.q_net.returns.atoms + 7),
        lambda: setattr(model.q_net.head.output, "weight", nn.Parameter(model.q_net.head.output.weight * -9)),
    ):
        before = model.learner.scores(obs)
        replace()
        assert not np.allclose(model.learner.scores(obs), before, atol=1e-3)
        np.testing.assert_allclose(model.learner.scores(obs), model.q_values(obs)[0], atol=1e-4)


def test_a_network_that_keeps_changing_is_not_recorded_at_every_step(monkeypatch):
    record = spy_on(monkeypatch, proven, "Recording")
    model = DoubleDQN("MlpPolicy", Noise(), policy_kwargs={"activation_fn": SLOPED}, device="cpu", **QUICK)
    model.learn(400, Watch(lambda m: setattr(m.q_net.head.activations[0], "negative_slope", 1 / m.num_timesteps)))
    assert 2 <= record.call_count < 30


def test_a_wrong_recording_is_found_out_and_never_used(monkeypatch):
    plain = DoubleDQN("MlpPolicy", Noise(), eager=True, device="cpu", **QUICK).learn(60)
    monkeypatch.setitem(kernels._TWINS, "relu", kernels._clone)
    with pytest.warns(UserWarning, match="differs from the plain one"):
        assert_same_weights(plain, DoubleDQN("MlpPolicy", Noise(), device="cpu", **QUICK).learn(60))


WITHOUT = """
import sys, torch as th, torch._dynamo, torch.utils._python_dispatch, stable_baselines3
{}
import rl_zoo3
from sb3_double import DoubleDQN
plain, default = (DoubleDQN("MlpPolicy", "CartPole-v1", learning_starts=20, max_grad_norm=0.01, seed=0, **how).learn(60)
                  for how in ({{"eager": True}}, {{}}))
th.testing.assert_close(plain.policy.state_dict(), default.policy.state_dict(), rtol=0, atol=1e-5)
assert default._n_updates == 10 and "double_dqn" in rl_zoo3.ALGOS
assert not (shortcuts := default.learner.shortcuts) or not shortcuts.recorded_gradients.recordings
"""


@pytest.mark.parametrize(
    "removal",
    [
        "sys.modules['sb3_double.fast'] = None",
        "del th.utils._python_dispatch.TorchDispatchMode",
        "del th._C._len_torch_dispatch_stack, th._foreach_norm, th._foreach_mul_",
    ],
)
def test_all_works_without_the_folder_or_a_private_name_of_torchs(removal):
    subprocess.run([sys.executable, "-c", WITHOUT.format(removal)], check=True)


def test_a_later_torch_keeps_the_fast_path_and_its_new_kinds_of_hooks_are_obeyed():
    later_torch = """
import torch as th, torch._dynamo
th.__version__ = type(th.__version__)("2.99.0")
th.nn.modules.module._global_later_hooks, set_up = {}, th.nn.Module.__init__
th.nn.Module.__init__ = lambda module: set_up(module) or vars(module).update(_later_hooks={})
from sb3_double import DoubleDQN
for hooks in ({}, {0: print}):
    model = DoubleDQN("MlpPolicy", "CartPole-v1", learning_starts=20)
    model.q_net.head._later_hooks.update(hooks)
    assert bool(model.learn(40).learner.shortcuts.recorded_gradients.recordings) != bool(hooks)
"""
    subprocess.run([sys.executable, "-c", later_torch], check=True)


def rebuild_the_networks(model):
    model.policy._build(model.lr_schedule)
    model.policy.to(model.device)
    model._create_aliases()


def replace_the_output_layer(model):
    model.q_net.head.output = copy.deepcopy(model.q_net.head.output)
    model.policy.optimizer = th.optim.Adam(model.q_net.parameters())


@pytest.mark.parametrize("replace", [rebuild_the_networks, replace_the_output_layer])
def test_parts_replaced_in_the_middle_of_a_run_learn_and_act(replace):
    model = DoubleDQN("MlpPolicy", Noise(), **QUICK).learn(40)
    replace(model)
    before, obs = model.q_net.head.output.weight.clone(), np.ones((1, 3), np.float32)
    model.train(2, 8)
    assert (model.q_net.head.output.weight != before).any()
    np.testing.assert_allclose(model.learner.scores(obs), model.q_values(obs)[0], atol=1e-5)


def test_a_function_that_branches_on_values_is_not_replayed():
    recorded = Proven(lambda x: x + 1 if x.sum() > 0 else x - 1, nn.Module())
    with pytest.warns(UserWarning, match="reads values in Python"):
        assert recorded(np.float32([1])) is None


def test_channels_last_images_hold_the_same_values():
    images = th.randint(256, (2, 4, 5, 6), dtype=th.uint8)
    for layout in (images, images.contiguous(memory_format=th.channels_last)):
        assert th.equal(floats_channels_last(layout), images.float())


@pytest.mark.parametrize(("normalize_images", "scale"), [(True, 255), (False, 1)])
def test_images_are_scaled_only_if_asked(normalize_images, scale):
    network = DoubleDQN(
        "CnnPolicy", Noise(IMAGE), standardize=False, policy_kwargs={"normalize_images": normalize_images}
    ).q_net
    images = th.randint(256, (2, *network.observation_space.shape), dtype=th.uint8, device=network.device)
    th.testing.assert_close(network.preprocess(images), images / scale)


def test_one_transfer_keeps_every_tensor():
    tensors = [th.randint(256, (3, 5, 7), dtype=th.uint8), th.randn(2, 3), th.arange(5), th.rand(3, 3) > 0.5]
    moved = in_one_transfer(tensors, th.device("cpu"))
    th.testing.assert_close(moved, tensors, rtol=0, atol=0)
    assert len({tensor.untyped_storage().data_ptr() for tensor in moved}) == 1


@pytest.mark.parametrize(("agent", "options"), [(DoubleDQN, {}), (DNDDQL, MIX), (ClippedDoubleDQN, {"n_quantiles": 3})])
def test_the_update_reads_no_value_on_the_host(agent, options):
    """Tensors on the meta device have no values, so a read, which would stall a GPU, is an error."""
    model = agent("MlpPolicy", Noise(masked="action_masking" in options), **QUICK, **options).learn(20)
    batch, _ = next(model.parts.replay.batches(1, 8))
    model.policy.to("meta")
    model.policy.optimizer = th.optim.SGD(model.q_net.parameters())
    batch = type(batch)(*(None if field is None else field.to("meta") for field in batch))
    assert model.learner.update(batch).shape == (model.n_estimators, 8)


@pytest.mark.filterwarnings("ignore:precision")
@pytest.mark.parametrize(
    ("agent", "space", "options"), [(DoubleDQN, IMAGE, {}), (C51, VECTOR, {"noisy": True, "gamma": 0})]
)
def test_bfloat16_is_close_and_keeps_float32_where_it_counts(agent, space, options):
    """Untrained categorical values are nearly tied, so with a bootstrap any rounding would change its action."""
    model, error = gradient_errors(agent, space, {"precision": "bfloat16"}, **options)
    assert 1e-5 < error < 0.1
    assert model.learner.update(next(model.parts.replay.batches(1, 8))[0]).dtype == th.float32


@pytest.mark.parametrize(
    ("capabilities", "reason"),
    [({}, "no bfloat16 instructions"), ({"avx512_bf16": True}, "too small"), (None, "too small")],
)
def test_a_slower_bfloat16_is_said_at_once(monkeypatch, capabilities, reason):
    monkeypatch.setattr(th.cpu, "get_capabilities", lambda: capabilities, raising=False)
    if capabilities is None:  # as in an older torch
        monkeypatch.delattr(th.cpu, "get_capabilities")
    with pytest.warns(UserWarning, match=reason):
        DoubleDQN("MlpPolicy", Noise(), precision="bfloat16", device="cpu")


@needs_compiler
@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "options"),
    [(DNDDQL, MIX), (DoubleDQN, {"n_quantiles": 3, "policy_kwargs": {"features_extractor_class": BatchNormExtractor}})],
)
def test_compiled_updates_are_close_and_their_files_load_anywhere(agent, options, tmp_path, monkeypatch):
    model, error = gradient_errors(agent, VECTOR, {"compile": True}, **options)
    assert error < 1e-4
    model.save(tmp_path / "model")
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert_same_weights(model, agent.load(tmp_path / "model", device="cpu"))


def test_compile_without_a_compiler_says_so(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(RuntimeError, match="needs a C\\+\\+ compiler"):
        DoubleDQN("MlpPolicy", Noise(), compile=True, device="cpu").learn(4)
