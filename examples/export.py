"""Export a trained agent's greedy policy to `torch.export` and to ONNX. Needs the export extra."""

import numpy as np
import onnxruntime
import torch as th

from sb3_double import ComposedDQN, Rainbow


class Greedy(th.nn.Module):
    """From a batch of observations, as the agent's vector environment gives them, to actions."""

    def __init__(self, model: ComposedDQN) -> None:
        super().__init__()
        self.q_net, self.first_action = model.q_net, int(model.action_space.start)

    def forward(self, observations: th.Tensor) -> th.Tensor:
        return self.q_net(observations).argmax(1) + self.first_action


def export(model: ComposedDQN, name: str) -> None:
    # Torch would fix the size of a batch of one.
    example = th.as_tensor(np.array([model.observation_space.sample() for _ in range(2)]), device=model.device)
    program = th.export.export(Greedy(model).eval(), (example,), dynamic_shapes=[{0: th.export.Dim.DYNAMIC}])
    th.export.save(program, f"{name}.pt2")
    th.onnx.export(program, f=f"{name}.onnx", external_data=False, verbose=False)


if __name__ == "__main__":
    model = Rainbow("MlpPolicy", "CartPole-v1", seed=0).learn(20_000)
    export(model, "agent")
    observations = model.replay_buffer.sample(1_000).observations.cpu().numpy()
    (actions,) = onnxruntime.InferenceSession("agent.onnx").run(None, {"observations": observations})
    agreeing = (actions == model.predict(observations, deterministic=True)[0]).sum()
    print(f"Wrote agent.pt2 and agent.onnx. ONNX Runtime agrees on {agreeing} of {len(actions)} actions.")
