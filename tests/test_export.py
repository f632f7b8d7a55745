"""Exported graphs choose the agent's actions from the environment's raw observations."""

import subprocess
import sys
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnx
import onnxruntime
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from tasks import DIALS, GRID, QUICK, VECTOR, Noise, scramble

import sb3_double
from sb3_double import DHDDQL, DNDDQL, DoubleDQN, Rainbow

FAR = spaces.Box(1e3, 1e3 + 1, (3,), np.float64)
PICTURE = spaces.Box(0, 255, (20, 24, 3), np.uint8)
MIXED = spaces.Dict(camera=PICTURE, far=FAR, gear=spaces.Discrete(4, start=2))
MASKED = {"action_masking": True}


def lively(model):
    scramble(model.learn(40))
    with th.no_grad():  # or else one action would win everywhere
        for name, parameter in model.q_net.named_parameters():
            parameter *= "bias" not in name
    return model


def played(model, task, n_steps=40):
    """What the bare task showed, and what the agent made of it behind its wrappers."""
    env, rows = model.get_env(), []
    if normalizer := model.get_vec_normalize_env():
        normalizer.training = False
    for seed in range(n_steps):
        env.seed(seed)
        seen, raw = env.reset(), task.reset(seed=seed)[0]
        masks = {"action_mask": task.action_masks()} if model.action_masking else {}
        action = model.predict(seen, deterministic=True, action_masks=masks.get("action_mask"))[0][0]
        rows.append(((raw if isinstance(raw, dict) else {"observation": raw}) | masks, action))
    return {name: np.array([row[name] for row, _ in rows]) for name in rows[0][0]}, np.array([row[1] for row in rows])


@pytest.mark.parametrize(
    ("agent", "policy", "task", "normalize", "options"),
    [
        (Rainbow, "MlpPolicy", {"space": FAR, "first_action": -1}, {}, MASKED),
        (DNDDQL, "CnnPolicy", {"space": PICTURE, "actions": spaces.MultiBinary(2)}, None, {"dueling": "max"}),
        (DHDDQL, "CnnPolicy", {"space": GRID, "actions": DIALS}, None, MASKED | {"n_quantiles": 5}),
        (
            DoubleDQN,
            "MlpPolicy",
            {"space": MIXED, "actions": DIALS},
            {"norm_obs_keys": ["far"]},
            MASKED | {"branching": True},
        ),
    ],
)
def test_both_formats_from_a_file_without_its_environment(agent, policy, task, normalize, options, tmp_path):
    task |= {"masked": "action_masking" in options}
    env = make_vec_env(lambda: Noise(**task))
    model = lively(agent(policy, env if normalize is None else VecNormalize(env, **normalize), **QUICK | options))
    inputs, expected = played(model, Noise(**task))
    assert len(np.unique(expected, axis=0)) > 1
    model.save(tmp_path / "model")
    model.export(tmp_path / "agent.onnx")
    agent.load(tmp_path / "model").export(tmp_path / "agent.pt2")

    actions, _ = onnxruntime.InferenceSession(tmp_path / "agent.onnx").run(["action", "q_values"], inputs)
    np.testing.assert_array_equal(actions, expected, strict=True)
    tensors = {name: th.as_tensor(array) for name, array in reversed(inputs.items())}
    single = [tensors.pop("observation")] if "observation" in tensors else []
    outputs = th.export.load(tmp_path / "agent.pt2").module()(*single, **tensors)
    np.testing.assert_array_equal(outputs["action"], expected, strict=True)


def test_onnx_needs_neither_torch_nor_sb3(tmp_path):
    model = lively(DoubleDQN("MlpPolicy", "Blackjack-v1", **QUICK))
    model.export(tmp_path / "agent.onnx")
    assert onnxruntime.InferenceSession(tmp_path / "agent.onnx").get_inputs()[0].shape == ["batch"]
    code = """
import sys, numpy, onnxruntime
hand = {"0": [20], "1": [6], "2": [0]}
print(*onnxruntime.InferenceSession("agent.onnx").run(["q_values"], hand)[0][0], "torch" in sys.modules)"""
    *values, has_torch = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()
    np.testing.assert_allclose(np.float32(values), model.q_values((20, 6, 0))[0, 0], atol=1e-5)
    assert has_torch == "False"


def test_odd_keys_endless_bounds_and_a_stacked_mask(tmp_path):
    class Odd(gym.ObservationWrapper):
        observation_space = spaces.Dict(
            dict.fromkeys(["温度", "a/b", "a_b", "class"], spaces.Box(-1e300, 1e300, (3,), np.float64))
            | {"action_mask": spaces.Box(0, 1, (3,), np.int8)}
        )

        def observation(self, obs):
            return dict.fromkeys(self.observation_space, obs) | {"action_mask": self.env.action_masks()}

    env = VecFrameStack(make_vec_env(lambda: Odd(Noise(masked=True))), 2)
    DoubleDQN("MlpPolicy", env, **QUICK | MASKED).learn(40).export(tmp_path / "agent.pt2")
    rows = dict.fromkeys(["温度", "a_b", "observation_a_b", "observation_class"], th.zeros(3, 6).double())
    masks = th.hstack([th.ones(3, 3), th.eye(3)]).to(th.int8)
    assert th.export.load(tmp_path / "agent.pt2").module()(**rows, action_mask=masks)["action"].tolist() == [0, 1, 2]


class Drifting(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 3)

    def forward(self, obs):
        return obs + next(self.drift)

    drift = iter(range(10**9))


def test_a_graph_that_disagrees_is_not_written(tmp_path):
    model = DoubleDQN("MlpPolicy", Noise(VECTOR), policy_kwargs={"features_extractor_class": Drifting})
    with pytest.raises(RuntimeError, match="disagrees with predict"):
        model.export(tmp_path / "agent.pt2")
    with pytest.raises(ValueError, match=r"\.onnx or \.pt2"):
        model.export(tmp_path / "agent.zip")
    assert not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Both files of an agent with every kind of input that can be wrong."""
    space = spaces.Dict(gear=spaces.Discrete(4, start=1), keys=spaces.MultiDiscrete([2, 3]), speed=VECTOR)
    space = spaces.Dict({f"the_{key}": part for key, part in space.items()})
    model, folder = DoubleDQN("MlpPolicy", Noise(space, masked=True, actions=DIALS)), tmp_path_factory.mktemp("files")
    model.export(folder / "agent.onnx")
    model.export(folder / "agent.pt2")
    return folder


def test_the_files_are_portable_and_tell_nothing_of_the_source(folder):
    with zipfile.ZipFile(folder / "agent.pt2") as archive:
        contents = (folder / "agent.onnx").read_bytes() + b"".join(map(archive.read, archive.namelist()))
    for private in (Path(sb3_double.__file__).parent, Path(th.__file__).parent, folder, '.py"', "self.network"):
        assert str(private).encode() not in contents
    onnx.checker.check_model(graph := onnx.load(folder / "agent.onnx"), full_check=True)
    assert (graph.ir_version, [(each.domain, each.version) for each in graph.opset_import]) == (8, [("", 18)])


def test_bad_input_is_an_error_and_never_an_action(folder):
    session, program = (
        onnxruntime.InferenceSession(folder / "agent.onnx"),
        th.export.load(folder / "agent.pt2").module(),
    )
    runs = [
        lambda rows: session.run(["action"], rows)[0],
        lambda rows: program(**{name: th.tensor(array) for name, array in rows.items()})["action"],
    ]
    good = {"the_gear": np.array([1, 4]), "the_keys": np.array([[0, 2], [1, 0]]), "action_mask": np.ones((2, 9), bool)}
    good["the_speed"] = np.zeros((2, 3), np.float32)
    faults = [("the_gear", 0), ("the_gear", 5), ("the_keys", [2, 0]), ("the_keys", [0, -1]), ("action_mask", False)]
    faults += [("action_mask", np.arange(9) > 1), ("the_speed", np.nan), ("the_speed", np.inf)]
    for run in runs:
        assert run(good).shape == (2, 3)
        for name, value in faults:
            bad = good | {name: good[name].copy()}
            bad[name][1] = value
            with pytest.raises(Exception, match="outside its space, or a mask allows no action"):
                run(bad)
        for misshapen in ({"action_mask": np.ones((2, 8), bool)}, {"action_mask": np.ones((1, 9), bool)}):
            with pytest.raises(Exception, match=r"(?i)shape|dimension|guard"):
                run(good | misshapen)
