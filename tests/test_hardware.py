"""Small networks stay on one core of the CPU, and in float32."""

import pytest
import torch as th
from gymnasium import spaces
from tasks import GRID, QUICK, VECTOR, Noise, Watch, policy_for
from torch.utils.flop_counter import FlopCounterMode

from sb3_double import DoubleDQN
from sb3_double.parts.hardware import gains_by_bfloat16

PONG = spaces.Box(0, 255, (4, 84, 84), "uint8")
WIDE = {"net_arch": [1024, 1024]}


@pytest.mark.parametrize(
    ("space", "kwargs", "is_small"),
    [
        (VECTOR, {}, True),
        (VECTOR, {"net_arch": [256, 256]}, True),
        (GRID, {}, True),
        (VECTOR, WIDE, False),
        (PONG, {}, False),
    ],
)
def test_auto_takes_the_accelerator_only_for_a_large_network(space, kwargs, is_small, monkeypatch):
    def build(device):
        return DoubleDQN(policy_for(space), Noise(space), policy_kwargs=kwargs, batch_size=32, device=device)

    model = build("cpu")
    with FlopCounterMode(display=False) as counter:
        model.q_values(space.sample())
    assert model.parts.workload._per_row == pytest.approx(counter.get_total_flops() / 2, rel=0.9)
    monkeypatch.setattr("stable_baselines3.common.base_class.get_device", lambda _: th.device("meta"))
    model, expected = build("auto"), th.device("cpu" if is_small else "meta")
    assert model.device == model.q_net.device == model.replay_buffer.device == expected
    assert build("cuda").q_net.device.type == "meta"


@pytest.fixture
def two_threads():
    before = th.get_num_threads()
    th.set_num_threads(2)
    yield
    th.set_num_threads(before)


@pytest.mark.parametrize(("kwargs", "expected"), [({}, 1), (WIDE, 2)])
def test_only_the_updates_of_a_small_network_lose_their_threads(kwargs, expected, two_threads):
    model = DoubleDQN("MlpPolicy", Noise(), policy_kwargs=kwargs, **QUICK | {"batch_size": 32})
    in_updates, watch = [], Watch(lambda _: th.get_num_threads())
    model.policy.optimizer.register_step_pre_hook(lambda *_: in_updates.append(th.get_num_threads()))
    model.learn(24, watch)
    assert (in_updates, {*watch.seen, th.get_num_threads()}) == ([expected], {2})


@pytest.mark.parametrize("is_torch_old", [False, True])
@pytest.mark.parametrize(
    ("kwargs", "has_instructions", "expected"),
    [(WIDE, True, th.bfloat16), (WIDE, False, th.float32), ({}, True, th.float32)],
)
@pytest.mark.filterwarnings("error")
def test_auto_precision_follows_the_machine(kwargs, has_instructions, expected, is_torch_old, monkeypatch, tmp_path):
    options = QUICK | {"policy_kwargs": kwargs, "precision": "auto", "device": "cpu"}
    DoubleDQN("MlpPolicy", Noise(), **options).save(tmp_path / "model")
    monkeypatch.setattr(th.cpu, "get_capabilities", lambda: {"avx512_bf16": has_instructions}, raising=False)
    if is_torch_old:
        monkeypatch.delattr(th.cpu, "get_capabilities")
        monkeypatch.setattr(th.cpu, "_is_avx512_bf16_supported", lambda: has_instructions)
    model, types = DoubleDQN.load(tmp_path / "model", Noise(), device="cpu"), set()
    model.q_net_target.head.hidden[0].register_forward_hook(lambda layer, inputs, output: types.add(output.dtype))
    assert (model.learn(24).precision, types) == ("auto", {expected})
    assert not gains_by_bfloat16(model.q_net, th.device("cuda"))
