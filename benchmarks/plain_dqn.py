"""A peer for studies/minatar_published.yml: Young and Tian's (2019) DQN in plain torch, with no SB3 and none of ours.

python benchmarks/plain_dqn.py [--seed 0] prints the mean training return of every 100,000 steps.
"""

import argparse
import copy

import numpy as np
import torch as th
from minatar import Environment
from torch import nn

N_STEPS, WINDOW, CAPACITY, WARM_UP, N_ACTIONS = 1_000_000, 100_000, 100_000, 5_000, 6


def observe(game: Environment) -> th.Tensor:
    return th.from_numpy(game.state()).permute(2, 0, 1)


def main(seed: int) -> None:
    th.set_num_threads(1)
    th.manual_seed(seed)
    rng, game = np.random.default_rng(seed), Environment("breakout")
    game.seed(seed)
    game.reset()
    online = nn.Sequential(
        nn.Conv2d(4, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(1024, 128), nn.ReLU(), nn.Linear(128, N_ACTIONS)
    )
    target = copy.deepcopy(online).requires_grad_(False)
    optimizer = th.optim.RMSprop(online.parameters(), 2.5e-4, alpha=0.95, eps=0.01, centered=True)
    states, next_states = th.zeros(2, CAPACITY, 4, 10, 10, dtype=th.bool)
    actions, (rewards, discounts) = th.zeros(CAPACITY, 1, dtype=th.long), th.zeros(2, CAPACITY)
    returns, episode_return = [], 0
    for step in range(1, N_STEPS + 1):
        slot = (step - 1) % CAPACITY
        states[slot] = observe(game)
        if rng.random() < np.interp(step, [WARM_UP, WARM_UP + 100_000], [1, 0.1]):
            action = int(rng.integers(N_ACTIONS))
        else:
            with th.no_grad():
                action = int(online(states[slot, None].float()).argmax())
        reward, is_over = game.act(action)
        actions[slot], rewards[slot], discounts[slot] = action, reward, 0 if is_over else 0.99
        next_states[slot] = observe(game)
        episode_return += reward
        if is_over:
            returns.append(episode_return)
            episode_return = 0
            game.reset()
        if step > WARM_UP:
            rows = th.randint(min(step, CAPACITY), (32,))
            goals = rewards[rows] + discounts[rows] * target(next_states[rows].float()).amax(1)
            optimizer.zero_grad()
            nn.functional.huber_loss(online(states[rows].float()).gather(1, actions[rows])[:, 0], goals).backward()
            optimizer.step()
        if step % 1_000 == 0:
            target.load_state_dict(online.state_dict())
        if step % WINDOW == 0:
            print(f"{step:>9,} {np.mean(returns):.2f}", flush=True)
            returns.clear()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    main(parser.parse_args().seed)
