"""The speed of memory, of continuous actions and of a large ensemble, each beside its own peer, on one core."""

from collections.abc import Callable
from functools import partial

from sb3_contrib import RecurrentPPO
from stable_baselines3 import SAC
from timing import interleaved, spread, use_one_core

from sb3_double import AutoDQN, BootstrappedDQN

Run = Callable[[int], object]


def learning(agent: type, task: str, policy: str = "MlpPolicy", **settings: object) -> Run:
    model = agent(policy, task, seed=0, device="cpu", **settings)
    return partial(model.learn, reset_num_timesteps=False)


def auto(task: str, **settings: object) -> Run:
    """As in a long run, once ε has fallen and γ is chosen."""
    return learning(AutoDQN, task, gamma=0.99, learning_starts=50, exploration_steps=50, **settings)


def updating(n_estimators: int) -> Run:
    model = BootstrappedDQN("MlpPolicy", "CartPole-v1", n_estimators=n_estimators, seed=0, device="cpu").learn(200)
    return partial(model.train, batch_size=model.batch_size)


summary, gru = (partial(auto, "CartPole-v1", memory=kind) for kind in ("summary", "gru"))
ROWS = {
    "The summary, over no memory": (summary, partial(auto, "CartPole-v1"), 1_024),
    "The GRU, over RecurrentPPO": (gru, partial(learning, RecurrentPPO, "CartPole-v1", "MlpLstmPolicy"), 256),
    "BipedalWalker, over SAC": (partial(auto, "BipedalWalker-v3"), partial(learning, SAC, "BipedalWalker-v3"), 128),
    "Updates of 2 bootstrapped members, over 20": (partial(updating, 2), partial(updating, 20), 128),
}

if __name__ == "__main__":
    use_one_core()
    print("| Workload | Ratio of speeds: median (quartiles) |\n|---|---|")
    for name, (make_first, make_second, count) in ROWS.items():
        pair = {"first": make_first(), "second": make_second()}
        for run in pair.values():
            run(256)
        rates = interleaved(pair, count, 7)
        print(f"| {name} | {spread(rates['first'] / rates['second'])} |", flush=True)
