"""Every value of every option on a stand-in accelerator without float64. `test_combinations.py` runs it."""

import sys
from pathlib import Path

import numpy as np
import second_device
import torch as th
from gymnasium import spaces
from tasks import QUICK, Noise, assert_same_weights
from test_action_spaces import MIXED, Strict
from test_combinations import CHOICES, build

from sb3_double import IQN, BootstrappedDQN, DoubleDQN, measure_overestimation
from sb3_double.networks.layers import in_bfloat16

PATH = Path(sys.argv[1]) / "run"


def values(model, obs):
    model.predict(obs, action_masks=np.ones((model.n_envs, model.q_net.layout.mask_width), bool))
    return model.q_values(obs)


def trains_resumes_and_moves(case, device):
    model, make_env = build(case, device=device, precision="float32", learning_starts=12)
    model.learn(48).save_checkpoint(PATH)
    assert model._n_updates and model.q_net.device == device
    same, on_cpu = (type(model).load_checkpoint(PATH, make_env(), each, trusted=True) for each in (device, "cpu"))
    obs = make_env().reset()
    np.testing.assert_allclose(values(on_cpu, obs), values(model, obs), atol=1e-4)
    for each in (model, same):
        each.train(2, 8)
    assert_same_weights(model, same)
    on_cpu.learn(12, reset_num_timesteps=False).save_checkpoint(PATH)
    back = type(model).load_checkpoint(PATH, make_env(), device, trusted=True)
    assert back.learn(12, reset_num_timesteps=False)._n_updates > on_cpu._n_updates


def takes_float64_and_follows_its_policy(device):
    space = spaces.Box(0, 1, (3,), np.float64)
    model = DoubleDQN("MlpPolicy", Noise(space), device="cpu", **QUICK).learn(40)
    for destination in (device, th.device("cpu")):
        before, n_updates = model.q_values(np.ones(3)), model._n_updates
        model.policy.to(destination)
        np.testing.assert_allclose(model.q_values(np.ones(3)), before, atol=1e-5)
        model.predict(np.ones(3))
        assert np.isfinite(measure_overestimation(model, n_episodes=1).bias)
        assert model.learn(8, reset_num_timesteps=False)._n_updates == n_updates + 2


def takes_mixed_actions_with_memory(device):
    for agent in (BootstrappedDQN, IQN):
        model = agent("MlpPolicy", Strict(MIXED), memory="both", device=device, **QUICK).learn(28)
        assert model._n_updates and MIXED.contains(action := model.predict(np.ones(3))[0])
        assert np.isfinite(model.action_value(np.ones(3), action)).all()


def reads_nothing_in_an_update(device):
    """Only a refresh of the scales does, which follows each of the first 32 batches and then every 64th."""
    model = DoubleDQN("MlpPolicy", Noise(), device=device, **QUICK).learn(40)
    model.train(32 - model._n_updates, 8)
    second_device.COUNTS.clear()
    model.train(31, 8)
    assert second_device.COUNTS["reads"] == 0


def notices_its_autocast(device):
    rows = th.ones(2).to(device)
    th.set_autocast_enabled(device.type, True)
    is_noticed = in_bfloat16(rows)
    th.set_autocast_enabled(device.type, False)
    assert is_noticed


th.set_num_threads(1)
second_device.RULES["float64"] = False
with second_device.active() as stand_in:
    for index in range(max(map(len, CHOICES.values()))):
        case = {name: options[(index + shift) % len(options)] for shift, (name, options) in enumerate(CHOICES.items())}
        trains_resumes_and_moves(case, stand_in)
    takes_float64_and_follows_its_policy(stand_in)
    takes_mixed_actions_with_memory(stand_in)
    reads_nothing_in_an_update(stand_in)
    notices_its_autocast(stand_in)
