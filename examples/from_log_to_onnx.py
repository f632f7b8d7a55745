"""From a warehouse's log to an ONNX file. Needs the export extra.

python from_log_to_onnx.py
"""

import numpy as np
import onnxruntime
from gymnasium import spaces
from warehouse import old_rule, play, yearly_profit

from sb3_double import AutoDQN, SpacesOnly

rng = np.random.default_rng(0)


def buyer(stock: np.ndarray) -> np.ndarray:
    """Follows the old rule, but overrules it in one week of five."""
    return rng.integers(5, size=2) if rng.random() < 0.2 else old_rule(stock)


episodes = [play(buyer, seed) for seed in range(600)]

task = SpacesOnly(spaces.Box(0, 100, (2,)), spaces.MultiDiscrete([5, 5]))
model = AutoDQN("MlpPolicy", task, seed=0)
model.add_episodes(episodes[:400])
model.learn_offline()
print(model.assess_offline(episodes[400:]))
model.export("orders.onnx")

session = onnxruntime.InferenceSession("orders.onnx")


def deployed(stock: np.ndarray) -> np.ndarray:
    (actions,) = session.run(["action"], {"observation": stock[None]})
    return actions[0]


print(f"The old rule earns {yearly_profit(old_rule):,.0f} a year, and the ONNX file {yearly_profit(deployed):,.0f}.")
