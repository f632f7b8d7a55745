"""Any space of arrays works, and no value changes on its way into the network."""

import numpy as np
import onnxruntime
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit, TransformObservation
from sign import Sign
from tasks import GRID, QUICK, TEXTBOOK, VECTOR, Noise

from sb3_double import DoubleDQN

SCALAR, TABLE = spaces.Box(0, 1, ()), spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [-2, 5]])
AWKWARD = {
    "scalar": SCALAR,
    "scalar float64": spaces.Box(0, 1, (), np.float64),
    "table": TABLE,
    "cube": spaces.MultiDiscrete(np.full((2, 3, 2), 100), np.int8),
    "switches": spaces.MultiBinary([2, 3]),
    "unsigned": spaces.Box(0, 2**32 - 1, (2,), np.uint32),
    "parts": spaces.Dict(
        {
            **{"arm.angle": SCALAR, "arm_angle": VECTOR, "items": TABLE, "training": spaces.Discrete(3)},
            **{"view.left": GRID, "forward": spaces.MultiBinary([2, 2]), "n": spaces.Box(0, 2**25, (), np.int64)},
        }
    ),
    "no grid": spaces.Dict({"a.b": VECTOR, "keys": TABLE}),
    "numbered": spaces.Dict({1: VECTOR, 2: SCALAR}),
}


def stacked(rows):
    return {key: np.array([row[key] for row in rows]) for key in rows[0]} if type(rows[0]) is dict else np.array(rows)


@pytest.mark.parametrize("options", [{}, TEXTBOOK], ids=["default", "textbook"])
@pytest.mark.parametrize("name", AWKWARD)
def test_an_awkward_space_learns_predicts_and_is_saved(name, options, tmp_path):
    space = AWKWARD[name]
    model = DoubleDQN("MlpPolicy", Noise(space), **QUICK, **options).learn(40)
    model.save_checkpoint(tmp_path / "model")
    loaded, rows = DoubleDQN.load_checkpoint(tmp_path / "model", Noise(space)), [space.sample() for _ in range(2)]
    values = model.q_values(stacked(rows))[0]
    np.testing.assert_allclose([loaded.q_values(row)[0, 0] for row in rows], values, rtol=1e-4, atol=1e-5)
    assert [loaded.predict(row, deterministic=True)[0].tolist() for row in rows] == values.argmax(1).tolist()
    assert loaded.q_net(loaded.learn(8).replay_buffer.sample(5).observations).shape == (5, 3)


@pytest.mark.parametrize("name", ["scalar", "parts"])
def test_an_awkward_space_is_exported(name, tmp_path):
    model = DoubleDQN("MlpPolicy", Noise(AWKWARD[name]), **QUICK).learn(40)
    model.export(tmp_path / "model.onnx")
    rows = stacked([AWKWARD[name].sample() for _ in range(3)])
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (values,) = session.run(["q_values"], rows if name == "parts" else {"observation": rows})
    np.testing.assert_allclose(values, model.q_values(rows)[0], atol=1e-4)


def test_a_table_of_classes_is_one_hot_in_the_order_of_its_entries():
    network = DoubleDQN("MlpPolicy", Noise(TABLE), **TEXTBOOK).q_net
    assert network.preprocess(th.tensor([[[2, 0], [0, 6]]])).tolist() == [[0, 1, 1, 0, 0, 0, 0, 1, 0, 0, 1]]


OUTSIDE = [
    (spaces.MultiDiscrete([4, 4]), np.array([4, 1])),
    (spaces.MultiDiscrete([4, 4], start=[0, 2]), np.array([0, 1])),
    (spaces.Discrete(3, start=1), np.array(0)),
    (spaces.Discrete(3), np.array(3)),
    (spaces.Dict(dials=spaces.MultiDiscrete([4, 4])), {"dials": np.array([0, -1])}),
]


@pytest.mark.parametrize(("space", "outside"), OUTSIDE)
def test_a_class_outside_its_space_is_refused(space, outside):
    model = DoubleDQN("MlpPolicy", Noise(space), **QUICK).learn(30)
    for ask in (model.predict, model.q_values, model.policy.predict):
        with pytest.raises(ValueError, match="outside its space"):
            ask(outside)


@pytest.mark.parametrize(("space", "outside"), OUTSIDE[::4])
@pytest.mark.parametrize("place", range(3), ids=["reset", "step", "last step"])
def test_such_a_class_never_reaches_the_buffer(space, outside, place):
    shown = iter([outside if index == place else space.sample() for index in range(9)])
    env = TimeLimit(TransformObservation(Noise(space), lambda _: next(shown), space), 2)
    model = DoubleDQN("MlpPolicy", env, **QUICK | {"seed": 1})
    with pytest.raises(ValueError, match="outside its space"):
        model.learn(4)
    assert model.replay_buffer.size() == max(place - 1, 0)


@pytest.mark.parametrize(
    ("dtype", "origin"),
    [(np.int32, -2 * 10**9), (np.uint32, 4 * 10**9), (np.int64, 18 * 10**17), (np.uint64, 2**63 - 30)],
)
def test_whole_numbers_far_from_zero_are_read_exactly(dtype, origin, tmp_path):
    near, far = Sign(30, 0, dtype), Sign(30, origin, dtype)
    expected, model = (DoubleDQN("MlpPolicy", env, exploration_final_eps=1, **QUICK).learn(60) for env in (near, far))
    model.save(tmp_path / "model")
    x = np.linspace(-1, 1, 9)
    values = DoubleDQN.load(tmp_path / "model").q_values(far.shown(x))
    np.testing.assert_allclose(values, expected.q_values(near.shown(x)), atol=1e-5)
    assert len(np.unique(values[0, :, 0])) == len(x)
