"""No fast path changes the answer: each against the plain float32 update on the same batches."""

import copy
import shutil
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from tasks import GRID, IMAGE, QUICK, VECTOR, BatchNormExtractor, Noise, assert_same_weights, policy_for
from torch import nn

from sb3_double import C51, DHDDQL, DNDDQL, ClippedDoubleDQN, DoubleDQN, Rainbow
from sb3_double.fast import blocks, patches
from sb3_double.fast.recording import Recorded
from sb3_double.networks.extractors import floats_channels_last
from sb3_double.replay.transfer import in_one_transfer

needs_compiler = pytest.mark.skipif(shutil.which("g++") is None, reason="no C++ compiler")
needs_cuda = pytest.mark.skipif(not th.cuda.is_available(), reason="no GPU")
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
        (C51, spaces.Box(0, 255, (3, 7, 7), np.uint8), {}),
    ],
)
def test_a_recording_gives_the_plain_gradient_and_actions(agent, space, options):
    model, error = gradient_errors(agent, space, {}, **options)
    assert error < 1e-5
    assert [recording.is_valid for recording in model._gradient_step._recorded._recordings.values()] == [True]
    for _ in range(3):
        obs = np.stack([space.sample() for _ in range(2)])
        np.testing.assert_allclose(model._scores(obs), model.q_values(obs).sum(0), atol=1e-5)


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

    recorded = Recorded(maps_and_gradients, layer)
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

    recorded = Recorded(maps, layers)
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
        recorded = Recorded(partial(tangle, order=order), nn.Identity())
        for x in rng.standard_normal((2, 4, 4), np.float32):
            th.testing.assert_close(recorded(x), tangle(th.from_numpy(x), order))


@pytest.mark.parametrize("shape", [(128, 1024, 32), (32, 128, 1024), (203, 130, 33), (33, 130, 203), (1, 700, 999)])
@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
def test_blocks_give_the_whole_product(shape, orders):
    left, right = np.empty(shape[:2], np.float32, orders[0]), np.empty(shape[1:], np.float32, orders[1])
    out = np.full(shape[::2], np.nan, np.float32)
    kernels = blocks.product(out, left, right)
    rng = np.random.default_rng(0)
    left[:], right[:] = rng.integers(-9, 10, left.shape), rng.integers(-9, 10, right.shape)
    for kernel in kernels:
        kernel()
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
    "optimizer_kwargs", [{}, {"betas": (0.5, 0.9), "eps": 0.01}, {"weight_decay": 0.1}, {"amsgrad": True}]
)
def test_a_whole_run_equals_the_plain_one(optimizer_kwargs):
    settings = QUICK | {"gradient_steps": 3, "optimizer_kwargs": optimizer_kwargs}
    plain, quick = (DNDDQL("MlpPolicy", Noise(), eager=eager, **settings).learn(100) for eager in (True, False))
    assert_same_weights(plain, quick, atol=1e-4)


@pytest.mark.skipif(th.backends.cpu.get_cpu_capability() != "AVX512", reason="no AVX-512")
@pytest.mark.parametrize(
    ("agent", "space", "options"),
    [
        (DoubleDQN, VECTOR, {"policy_kwargs": {"net_arch": [256, 300]}}),
        (DHDDQL, VECTOR, MIX | {"n_atoms": 101, "policy_kwargs": {"net_arch": [256, 256]}}),
        (DNDDQL, spaces.Box(0, 255, (2, 44, 44), np.uint8), {"noisy": True}),
        (DHDDQL, spaces.Box(0, 1, (300,)), {"policy_kwargs": {"net_arch": [256], "activation_fn": nn.PReLU}}),
    ],
)
def test_large_products_give_the_plain_gradient(agent, space, options, monkeypatch):
    monkeypatch.setattr(blocks, "are_fast", lambda: False)
    model, error = gradient_errors(agent, space, {}, **options)
    assert error < 1e-4
    linear = spy_on(monkeypatch, th.ops.mkldnn, "_linear_pointwise")
    model.train(1, 32)
    assert linear.called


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


@pytest.mark.parametrize(
    "meddle",
    [
        *(replace_weights, freeze_a_layer, hook_a_layer, hook_a_weight, hook_the_optimizer, replace_the_optimizer),
        *(transpose_a_weights_memory, parametrize_a_layer),
    ],
)
def test_changes_in_the_middle_of_a_run_take_effect(meddle):
    def callback(local_variables, _):
        if local_variables["self"].num_timesteps == 52:  # just before an update
            meddle(local_variables["self"])
        return True

    plain, quick = (
        DoubleDQN("MlpPolicy", Noise(), eager=eager, **QUICK).learn(100, callback) for eager in (True, False)
    )
    assert_same_weights(plain, quick, atol=1e-4)


def rebuild_the_networks(model):
    model.policy._build(model.lr_schedule)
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
    np.testing.assert_allclose(model._scores(obs), model.q_values(obs)[0], atol=1e-5)


def test_a_function_that_branches_on_values_is_not_replayed():
    recorded = Recorded(lambda x: x + 1 if x.sum() > 0 else x - 1, nn.Module())
    assert [recorded(np.float32([value])).item() for value in (1, -1)] == [2, -2]


def test_channels_last_images_hold_the_same_values():
    images = th.randint(256, (2, 4, 5, 6), dtype=th.uint8)
    for layout in (images, images.contiguous(memory_format=th.channels_last)):
        assert th.equal(floats_channels_last(layout), images.float())


@pytest.mark.parametrize(("normalize_images", "scale"), [(True, 255), (False, 1)])
def test_images_are_scaled_only_if_asked(normalize_images, scale):
    network = DoubleDQN("CnnPolicy", Noise(IMAGE), policy_kwargs={"normalize_images": normalize_images}).q_net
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
    model = agent("MlpPolicy", Noise(), **QUICK, **options).learn(20)
    batch, noise = next(model._batches(1, 8))[0], model._draw_noise()
    model.policy.to("meta")
    inputs = [
        type(fields)(*(None if field is None else field.to("meta") for field in fields)) for fields in (batch, noise)
    ]
    errors = model._prepare_update()(*inputs, th.optim.SGD(model.q_net.parameters()), 10)
    assert errors.priorities.shape == (model.n_estimators, 8)


@pytest.mark.filterwarnings("ignore:precision")
@pytest.mark.parametrize(
    ("agent", "space", "options"), [(DoubleDQN, IMAGE, {}), (C51, VECTOR, {"noisy": True, "gamma": 0})]
)
def test_bfloat16_is_close_and_keeps_float32_where_it_counts(agent, space, options):
    """Untrained categorical values are nearly tied, so with a bootstrap any rounding would change its action."""
    model, error = gradient_errors(agent, space, {"precision": "bfloat16"}, **options)
    assert 1e-5 < error < 0.1
    loss, errors = model._gradient_step._run_loss(next(model._batches(1, 8))[0], model._draw_noise())
    assert loss.dtype == errors.priorities.dtype == th.float32


@pytest.mark.parametrize(
    ("capabilities", "reason"), [({}, "no bfloat16 instructions"), ({"avx512_bf16": True}, "too small")]
)
def test_a_slower_bfloat16_is_said_at_once(monkeypatch, capabilities, reason):
    monkeypatch.setattr(th.cpu, "get_capabilities", lambda: capabilities)
    with pytest.warns(UserWarning, match=reason):
        DoubleDQN("MlpPolicy", Noise(), precision="bfloat16", device="cpu")


@needs_compiler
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


@needs_cuda
@pytest.mark.parametrize(("agent", "space", "options"), [(DoubleDQN, IMAGE, {}), (DNDDQL, VECTOR, MIX)])
def test_cuda_gives_the_cpus_gradient_and_its_files_train_on_a_cpu(agent, space, options, tmp_path):
    model, error = gradient_errors(agent, space, {"device": "cuda"}, **options)
    assert error < 1e-2  # convolutions use TF32
    model.save(tmp_path / "model")
    assert agent.load(tmp_path / "model", Noise(space), device="cpu").learn(40)._n_updates > model._n_updates


@needs_cuda
def test_cuda_updates_do_not_synchronise():
    model = DNDDQL("CnnPolicy", Noise(IMAGE), device="cuda", optimizer="adam", **QUICK).learn(40)
    th.cuda.set_sync_debug_mode("error")
    try:
        model.train(5, 8)
    finally:
        th.cuda.set_sync_debug_mode("default")
    assert model._n_updates == 10
