"""Small networks stay on one core of the CPU."""

import pytest
import torch as th
from gymnasium import spaces
from tasks import GRID, QUICK, VECTOR, Noise, Watch, policy_for
from torch.utils.flop_counter import FlopCounterMode

from sb3_double import DoubleDQN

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
