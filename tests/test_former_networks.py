"""Models of format 1 keep the extractor that was the default then. The release that wrote format 1 made the files."""

from pathlib import Path

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from tasks import GRID, QUICK, VECTOR, Noise

from sb3_double import C51, CnnPolicy

FOLDER = Path(__file__).parent / "former_networks"


class PassingThrough(CnnPolicy):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)


NARROW = {"features_extractor_kwargs": {"features_dim": 2, "n_filters": 1}}
MODELS = {
    "mid_sized": (PassingThrough, spaces.Box(0, 255, (1, 20, 20), np.uint8), NARROW | {"normalize_images": False}),
    "floats": ("CnnPolicy", spaces.Box(0, 1, (36, 36, 1)), NARROW),
    "dict": ("MultiInputPolicy", spaces.Dict(a=GRID, b=VECTOR), {"net_arch": [4], "activation_fn": th.nn.Tanh}),
}


def values(model):
    model.observation_space.seed(0)
    return model.q_values(model.observation_space.sample())


@pytest.mark.parametrize("name", MODELS)
def test_it_opens_with_its_values_and_settings_and_goes_on(name, tmp_path):
    model = C51.load(FOLDER / name, Noise(MODELS[name][1]), "cpu")
    np.testing.assert_allclose(values(model), np.load(FOLDER / f"{name}.npy"), atol=1e-4)
    assert model.learn(40)._n_updates > 1
    assert (model.standardize, model.layer_norm, model.learning_rate_steps) == (False, False, None)
    model.save(tmp_path / "again")
    np.testing.assert_array_equal(values(C51.load(tmp_path / "again")), values(model))


if __name__ == "__main__":
    FOLDER.mkdir()
    for name, (policy, space, kwargs) in MODELS.items():
        made = C51(policy, Noise(space), n_atoms=3, policy_kwargs=kwargs, **QUICK).learn(24)
        made.save(FOLDER / name)
        np.save(FOLDER / name, values(made))
