"""The tasks of the double-learning literature."""

import numpy as np

from sb3_double.envs.mdp import FiniteMDP, FiniteMDPEnv, Outcome

MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))  # up, right, down, left


class MaximizationBias(FiniteMDPEnv):
    """
    Sutton and Barto's Example 6.7. From A, right ends with 0 and left leads to B, where every action
    ends with a reward drawn from N(-0.1, 1).

    A has two actions, which ``action_masks()`` reports. For agents without masks, every even action
    goes left and every odd one right.

    :param n_actions: The number of actions in B.
    """

    A, B = 0, 1
    LEFT, RIGHT = 0, 1

    def __init__(self, n_actions: int = 10) -> None:
        if n_actions < 2:
            raise ValueError(f"n_actions must be at least 2, got {n_actions}")
        left_and_right = [Outcome(1, self.B, 0, False)], [Outcome(1, self.A, 0, True)]
        from_a = [left_and_right[action % 2] for action in range(n_actions)]
        from_b = [[Outcome(1, self.B, -0.1, True)]] * n_actions
        legal = np.arange(n_actions) < [[2], [n_actions]]
        super().__init__(FiniteMDP([from_a, from_b], reward_std=[[0], [1]], legal=legal), gamma=1.0)


class NoisyGrid(FiniteMDPEnv):
    """
    Van Hasselt's (2010) grid, from the first corner to the opposite one. A step pays -12 or +10 evenly;
    any action at the goal pays +5 and ends.
    """

    def __init__(self, size: int = 3) -> None:
        walks = [
            [[Outcome(0.5, cell, reward, False) for reward in (-12, 10)] for cell in neighbours]
            for neighbours in _neighbours(size)
        ]
        goal = [[Outcome(1, len(walks), 5, True)]] * len(MOVES)
        super().__init__(FiniteMDP([*walks, goal]), gamma=0.95)


class WengGrid(FiniteMDPEnv):
    """
    The grid of Weng et al. (2020), from the first corner to the opposite one. 30% of moves go in a
    random direction. A step pays -0.001; any action at the goal pays +1 and ends.
    """

    def __init__(self, size: int = 3) -> None:
        walks = [
            [
                [Outcome(0.7, intended, -0.001, False), *(Outcome(0.3 / 4, cell, -0.001, False) for cell in neighbours)]
                for intended in neighbours
            ]
            for neighbours in _neighbours(size)
        ]
        goal = [[Outcome(1, len(walks), 1, True)]] * len(MOVES)
        super().__init__(FiniteMDP([*walks, goal]), gamma=0.9)


class Roulette(FiniteMDPEnv):
    """
    Van Hasselt's (2010) roulette: one state, 170 bets of $1, and a last action that quits with 0.

    On a wheel of 38 pockets every bet pays back 36/38 of its stake on average. The wheel, the mix of
    bets and the discount are unconfirmed: they may differ from the paper's.
    """

    def __init__(self) -> None:
        bets_by_pockets_covered = {1: 38, 2: 66, 3: 18, 4: 25, 6: 11, 12: 6, 18: 6}
        bets = [
            [Outcome(covered / 38, 0, 36 / covered - 1, False), Outcome(1 - covered / 38, 0, -1, False)]
            for covered, count in bets_by_pockets_covered.items()
            for _ in range(count)
        ]
        super().__init__(FiniteMDP([[*bets, [Outcome(1, 0, 0, True)]]]), gamma=0.95)


def _neighbours(size: int) -> list[list[int]]:
    """Where each move leads from each cell but the last, which is the goal. Walls block."""
    if size < 2:
        raise ValueError(f"size must be at least 2, got {size}")
    cells = list(np.ndindex(size, size))[:-1]
    return [
        [int(np.ravel_multi_index((row + down, column + right), (size, size), mode="clip")) for down, right in MOVES]
        for row, column in cells
    ]
