"""Files of every released format open whole. They are never rewritten: a change of format adds a folder.

`python tests/test_format.py` writes the present format's folder.
"""

from pathlib import Path

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import TransformAction
from rl_zoo3 import linear_schedule
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from tasks import GRID, IMAGE, QUICK, SMALL_NETWORK, Noise

from sb3_double import DHDDQL, DNDDQL, AutoDQN, BootstrappedDQN, CnnPolicy, DoubleDQN, Rainbow, TimelineReplayBuffer
from sb3_double.networks.q_network import QNetwork
from sb3_double.saving.archive import FORMAT

FOLDERS = [Path(__file__).parent / f"format_{number}" for number in range(1, FORMAT + 1)]
MIXED = spaces.Dict(gear=spaces.Discrete(3), force=spaces.Box(-1, 1, (1,)))
TINY_CNN = {"features_extractor_kwargs": {"features_dim": 2, "n_filters": 1}}


def stacked(space, order):
    return lambda: VecFrameStack(make_vec_env(lambda: Noise(space)), 2, order)


# Name: the agent, its policy, its environment and its options.
RUNS = {
    "plain": (DoubleDQN, "MlpPolicy", Noise, {"learning_rate": linear_schedule(0.01)}),
    "rainbow": (
        Rainbow,
        "MlpPolicy",
        lambda: VecNormalize(make_vec_env(lambda: Noise(first_action=-1, masked=True), 2)),
        {"policy_kwargs": SMALL_NETWORK, "n_atoms": 5, "action_masking": True},
    ),
    "compressed_frames": (
        DNDDQL,
        "CnnPolicy",
        stacked(spaces.Box(0, 255, (1, 16, 16), np.uint8), "first"),
        {"policy_kwargs": TINY_CNN, "compress_frames": True, "partition": "episode", "prioritized": "rank"},
    ),
    "frames_last": (
        DHDDQL,
        "CnnPolicy",
        stacked(spaces.Box(0, 1, (8, 8, 1), np.float32), "last"),
        {"policy_kwargs": TINY_CNN, "n_quantiles": 3, "shared_bias": True, "optimizer": "rmsprop"},
    ),
    "her": (
        DNDDQL,
        "MultiInputPolicy",
        lambda: BitFlippingEnv(4, max_steps=1),
        {"policy_kwargs": SMALL_NETWORK, "replay_buffer_class": HerReplayBuffer},
    ),
}
SINCE_FORMAT_3 = {
    "memory_and_chain": (
        AutoDQN,
        "MlpPolicy",
        lambda: TransformAction(Noise(), lambda action: action["gear"], MIXED),
        {"policy_kwargs": SMALL_NETWORK, "memory": "both", "memory_window": 4},
    ),
    "ensemble": (
        BootstrappedDQN,
        "MlpPolicy",
        Noise,
        {
            "policy_kwargs": SMALL_NETWORK,
            "n_estimators": 2,
            "n_targets": 2,
            "n_quantiles": 3,
            "implicit_quantiles": True,
        },
    ),
}
STORED = [(folder, name) for folder in FOLDERS for name in RUNS]
STORED += [(folder, name) for folder in FOLDERS[2:] for name in SINCE_FORMAT_3]
RUNS |= SINCE_FORMAT_3


def observations(space):
    if isinstance(space, spaces.Dict):
        return {key: observations(part) for key, part in space.items()}
    return th.arange(3 * np.prod(space.shape)).reshape(3, *space.shape) * 37 % 101


def network_values(network):
    obs, memories = observations(network.observation_space), None
    if network.recall:
        memory = network.recall.memory
        rows = memory.after(memory.see(memory.blank(3), -obs.numpy()), np.ones((3, network.layout.n_dials)))
        memories = th.from_numpy(memory.see(rows, obs.numpy()))
    with th.no_grad():
        return network.returns.mean(network.outputs_at(obs, memories)).numpy()


def contents(model):
    buffer, optimizer, normalizer = model.replay_buffer, model.policy.optimizer, model.get_vec_normalize_env()
    found = {
        "online": network_values(model.q_net),
        "target": network_values(model.q_net_target),
        "optimizer": [
            sum(value.sum() for value in optimizer.state[each].values()) for each in model.q_net.parameters()
        ],
        "progress": [model.num_timesteps, model.remaining_timesteps, model.exploration_rate, model.current_beta],
        "rate": model.lr_schedule(0.3),
        "next_draw": model.parts.generators.replay.random(),
        "normalization": normalizer.obs_rms.var if normalizer else 0,
    }
    if not isinstance(buffer, TimelineReplayBuffer):
        return found | {"rewards": buffer.rewards, "goals": buffer.observations["desired_goal"]}
    slots = buffer.timeline.newest(buffer.timeline.size)
    found |= {name: getattr(buffer.timeline, name)[slots] for name in ("owners", "next_masks")}
    found |= {"memories": buffer.timeline.memories[slots]} if model.memory else {}
    return found | buffer.transitions(slots)._asdict() | {"errors": [each.errors[slots] for each in buffer.samplers]}


def assert_as_stored(found, path):
    with np.load(path) as expected:
        for name in expected:
            np.testing.assert_allclose(found[name], expected[name], rtol=1e-4, atol=1e-5, err_msg=name)


@pytest.mark.parametrize(("folder", "name"), STORED, ids=lambda value: Path(value).name)
def test_a_run_opens_whole_and_goes_on(folder, name):
    agent, _, make_env, _ = RUNS[name]
    if name == "plain":
        model = agent.load(folder / name, make_env(), "cpu")
        model.load_replay_buffer(folder / name)
    else:
        model = agent.load_checkpoint(folder / name, make_env(), "cpu")
    assert_as_stored(contents(model), folder / f"{name}.npz")
    updates = model._n_updates
    assert model.learn(16, reset_num_timesteps=False)._n_updates > updates


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_policy_and_a_q_network_open(folder):
    networks = {"grid": CnnPolicy.load(folder / "grid", "cpu").q_net, "nature": QNetwork.load(folder / "nature", "cpu")}
    assert_as_stored({name: network_values(each) for name, each in networks.items()}, folder / "networks.npz")


def write(folder):
    folder.mkdir()
    for name, (agent, policy, make_env, options) in RUNS.items():
        model = agent(policy, make_env(), device="cpu", **QUICK | {"buffer_size": 30} | options).learn(48)
        if name == "plain":
            model.save(folder / name)
            model.save_replay_buffer(folder / name)
        else:
            model.save_checkpoint(folder / name)
        np.savez_compressed(folder / name, **contents(model))
    grid = DoubleDQN("CnnPolicy", Noise(GRID), seed=0).policy
    narrow = {"features_extractor_kwargs": {"features_dim": 8}}
    nature = DoubleDQN("CnnPolicy", Noise(IMAGE), policy_kwargs=narrow, seed=0).q_net
    for weight in (*grid.parameters(), *nature.parameters()):
        weight.data = weight.sign() / 16  # so that git can compress the files
    grid.save(folder / "grid")
    nature.save(folder / "nature")
    np.savez(folder / "networks", grid=network_values(grid.q_net), nature=network_values(nature))


if __name__ == "__main__":
    write(Path(__file__).parent / f"format_{FORMAT}")
