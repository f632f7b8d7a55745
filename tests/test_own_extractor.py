"""A user's own extractor reads what SB3 would give it, and the agent still learns in any units.

The release that wrote format 2 made the stored files, by running this file.
"""

from pathlib import Path

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sign import Sign
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor, NatureCNN
from tasks import GRID, IMAGE, QUICK, BatchNormExtractor, Noise, assert_same_weights, policy_for
from torch import nn

from sb3_double import DNDDQL, DoubleDQN, GridExtractor, MultiInputPolicy

FOLDER = Path(__file__).parent / "own_extractor_of_format_2"
KELVINS = spaces.Box(280, 300, (2,))
PARTS = spaces.Dict(
    image=IMAGE,
    kelvins=KELVINS,
    stamp=spaces.Box(1e9, 2e9, (1,), np.float64),
    count=spaces.Box(0, 2**40, (1,), np.int64),
    day=spaces.Discrete(7),
    dials=spaces.MultiDiscrete([2, 3]),
    switches=spaces.MultiBinary(2),
)


@pytest.mark.parametrize(
    ("base", "space", "normalize_images"),
    [
        (FlattenExtractor, KELVINS, True),
        (FlattenExtractor, spaces.Discrete(4), True),
        (NatureCNN, IMAGE, True),
        (NatureCNN, IMAGE, False),
        (GridExtractor, spaces.Box(0, 255, (3, 5, 5), np.uint8), True),
        (GridExtractor, GRID, True),
        (CombinedExtractor, PARTS, True),
    ],
)
def test_it_gets_what_sb3_gives_it(base, space, normalize_images):
    seen = []

    class Own(base):
        def forward(self, obs):
            seen.append(obs)
            return super().forward(obs)

    kwargs = {"features_extractor_class": Own, "normalize_images": normalize_images}
    model = DoubleDQN(policy_for(space), Noise(space), policy_kwargs=kwargs, **QUICK).learn(40)
    model.predict(obs := space.sample(), deterministic=True)
    expected = preprocess_obs(model.policy.obs_to_tensor(obs)[0], space, normalize_images)
    th.testing.assert_close(seen[-1], expected, rtol=0, atol=0)
    assert isinstance(seen[-1], dict) or all(rows.is_contiguous() for rows in seen)


class Layers(BaseFeaturesExtractor):
    def __init__(self, space, depth, starts_at_zero=False):
        super().__init__(space, 8 if depth else 1)
        self.layers = nn.Sequential(*(nn.Linear(8 if index else 1, 8) for index in range(depth)))
        for weight in self.layers[-1].parameters() if starts_at_zero else ():
            nn.init.zeros_(weight)

    def forward(self, obs):
        return self.layers(obs)


def with_layers(env, agent=DoubleDQN, **kwargs):
    kwargs = {"features_extractor_class": Layers, "features_extractor_kwargs": kwargs}
    return agent("MlpPolicy", env, gamma=0, learning_starts=100, policy_kwargs=kwargs, seed=0)


@pytest.mark.parametrize("depth", [0, 2])
@pytest.mark.parametrize(("gain", "origin"), [(1e-4, 0), (1e4, 0), (5, 300)])
def test_the_agent_learns_in_any_units(depth, gain, origin):
    env = Sign(gain, origin)
    assert env.share_right(with_layers(env, depth=depth).learn(800)) > 0.9


def test_a_layer_that_starts_at_zero_learns():
    assert Sign().share_right(with_layers(Sign(), depth=2, starts_at_zero=True).learn(800)) > 0.9


def test_faint_features_are_saved_and_exported(tmp_path):
    model = with_layers(Sign(1e-2), DNDDQL, depth=2).learn(120)
    assert all(scale.reference_0 is not None for scale in model.q_net.feature_scales)
    model.save(tmp_path / "model")
    assert_same_weights(DNDDQL.load(tmp_path / "model"), model)
    model.export(tmp_path / "model.pt2")
    values = th.export.load(tmp_path / "model.pt2").module()(th.tensor([[0.004]]))["q_values"]
    np.testing.assert_allclose(values, model.q_values(np.float32([0.004])).mean(0), atol=1e-3)


def test_faint_features_may_have_batch_statistics():
    env, kwargs = Sign(1e-4), {"features_extractor_class": BatchNormExtractor}
    model = DoubleDQN("MlpPolicy", env, policy_kwargs=kwargs, **QUICK).learn(40)
    assert model.q_net.feature_scales[0].reference_0 is not None
    assert model.q_net.features_extractor.calls == model._n_updates


def test_loading_only_some_weights_leaves_the_inputs():
    model = with_layers(Sign(1e-4), depth=1).learn(120)
    before = model.q_values(np.float32([1e-5]))
    model.q_net.load_state_dict(model.q_net.head.state_dict(prefix="head."), strict=False)
    np.testing.assert_array_equal(model.q_values(np.float32([1e-5])), before)


class Joined(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 3)
        self.layer = nn.Linear(len(space) * 2, 3)

    def forward(self, obs):
        return self.layer(th.cat([*obs.values()], 1))


ITEMS = spaces.Box(0, 8, (2,), np.int64)
STORED = {"floats": spaces.Dict(items=ITEMS, kelvins=KELVINS), "integers": spaces.Dict(items=ITEMS)}


def values(network):
    rows = {"items": th.tensor([[1, 7]]), "kelvins": th.tensor([[283.0, 296.0]])}
    return network.values(rows).numpy(force=True)


@pytest.mark.parametrize("name", STORED)
def test_a_stored_model_keeps_its_inputs_however_often_it_is_saved(name, tmp_path):
    model = DoubleDQN.load(FOLDER / name, Noise(STORED[name]), "cpu")
    policy = MultiInputPolicy.load(FOLDER / f"{name}_policy", "cpu")
    for network in (model.q_net, policy.q_net):
        np.testing.assert_allclose(values(network), np.load(FOLDER / f"{name}.npy"), atol=1e-5)
    model.learn(40).save(tmp_path / "model")
    model.q_net.save(tmp_path / "network")
    for network in (DoubleDQN.load(tmp_path / "model").q_net, type(model.q_net).load(tmp_path / "network")):
        np.testing.assert_array_equal(values(network), values(model.q_net))
        assert not network.feature_scales


if __name__ == "__main__":
    FOLDER.mkdir()
    for name, space in STORED.items():
        kwargs = {"features_extractor_class": Joined, "net_arch": [4]}
        made = DoubleDQN("MultiInputPolicy", Noise(space), policy_kwargs=kwargs, **QUICK).learn(40)
        made.save(FOLDER / name)
        made.policy.save(FOLDER / f"{name}_policy")
        np.save(FOLDER / name, values(made.q_net))
