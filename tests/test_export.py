"""The export example, on every kind of network."""

import runpy
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch as th
from tasks import GRID, IMAGE, QUICK, VECTOR, Noise, policy_for, scramble

from sb3_double import DHDDQL, DNDDQL, Rainbow

export = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "export.py"))["export"]


@pytest.mark.parametrize(
    ("agent", "space", "options"),
    [(Rainbow, VECTOR, {}), (DNDDQL, IMAGE, {"dueling": "max"}), (DHDDQL, GRID, {"n_quantiles": 5})],
)
def test_exported_agents_choose_the_same_actions(agent, space, options, tmp_path):
    model = agent(policy_for(space), Noise(space, first_action=-1), **QUICK, **options).learn(40)
    scramble(model)
    with th.no_grad():  # or else one action would win everywhere
        for name, parameter in model.q_net.named_parameters():
            parameter *= "bias" not in name
    space.seed(0)
    observations = np.array([space.sample() * (np.arange(space.shape[-1]) % 3 == row % 3) for row in range(60)])
    expected, _ = model.predict(observations, deterministic=True)
    assert len(set(expected)) > 1

    export(model, str(tmp_path / "agent"))
    session = onnxruntime.InferenceSession(tmp_path / "agent.onnx")
    program = th.export.load(tmp_path / "agent.pt2").module()
    for rows in (slice(None), slice(1)):
        assert session.run(None, {"observations": observations[rows]})[0].tolist() == expected[rows].tolist()
        assert program(th.as_tensor(observations[rows])).tolist() == expected[rows].tolist()
