"""A stand-in for the task, made of a log's own steps.

A step is copied from the nearest logged one with the same classes. A network corrects it for the distance between the
two, so noise and rare events stay the log's own. Each *member* of the simulator has its own resample of the episodes.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
from torch.nn import functional

from sb3_double.assessment.regression import Encoding, Ensemble, as_table
from sb3_double.replay.episodes import Log

N_MEMBERS = 8
_N_UPDATES = 1_500
_STEPS_FOR_EACH_MEMBER, _FEWEST_STARTS = 20_000, 30
_N_NEIGHBOURS, _USUAL_SHARE, _ALWAYS_NEAR = 4, 0.95, 0.1
_MOST_STRAIN = 5
"""An episode strays once its steps' distances from the log add up to so many usual ones too much."""
_BETWEEN_CLASSES = 1e3
_MEMBERS = np.arange(N_MEMBERS)[:, None]

Policy = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""From states, their members, and the rows of the log's masks that hold for them, to the dials' positions."""


class Neighbours:
    """Finds a member's logged step that is nearest to a row."""

    def __init__(self, table: np.ndarray, encoding: Encoding, own_steps: list[np.ndarray]) -> None:
        self.encoding, self.rng = encoding, np.random.default_rng(0)
        self._factors = self.rng.integers(2**63, size=encoding.is_class.sum() + 1, dtype=np.uint64)
        steps, members = np.concatenate(own_steps), np.repeat(_MEMBERS, list(map(len, own_steps)))
        points, place, self._counts = np.unique(
            self._points(table[steps], members), axis=0, return_inverse=True, return_counts=True
        )
        self._tree, self._steps = KDTree(points), steps[place.argsort(kind="stable")]
        self._ends = self._counts.cumsum()
        unseen = [np.setdiff1d(np.arange(len(table)), own) for own in own_steps]
        points = self._points(table[np.concatenate(unseen)], np.repeat(_MEMBERS, list(map(len, unseen))))
        distances, _ = self._tree.query(self.rng.permutation(points)[:5_000], distance_upper_bound=_BETWEEN_CLASSES)
        self.usual = max(np.quantile([0, *distances[np.isfinite(distances)]], _USUAL_SHARE), _ALWAYS_NEAR)
        """How near a step of an unseen episode mostly comes to a known one."""

    def _points(self, table: np.ndarray, members: np.ndarray) -> np.ndarray:
        """The first coordinate is a hash of the classes, which puts other classes out of reach."""
        classes = np.column_stack([table[:, self.encoding.is_class], members]).astype(np.float32) + np.float32(0)
        hashes = (classes.view(np.uint32) * self._factors).sum(1) >> np.uint64(24)
        return np.column_stack([hashes * _BETWEEN_CLASSES, self.encoding.quantities(table)])

    def draw(self, table: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row, one of its nearest steps, and the nearest one's distance. It is infinite for unknown classes.

        With only one neighbour, an episode that comes back to a state would meet the same luck each time.
        """
        points = self._points(table, members)
        distances, places = self._tree.query(points, _N_NEIGHBOURS, distance_upper_bound=_BETWEEN_CLASSES)
        places = places.clip(max=len(self._counts) - 1)
        shares = (self._counts[places] * (distances <= distances[:, :1] + self.usual)).cumsum(1)
        places = places[np.arange(len(places)), (shares > self.rng.integers(shares[:, -1:])).argmax(1)]
        return self._steps[self._ends[places] - 1 - self.rng.integers(self._counts[places])], distances[:, 0]


class Outcome(NamedTuple):
    """Each member's mean return. Where an episode strays from the log, the bounds add the log's worst and best end."""

    guess: np.ndarray
    low: np.ndarray
    high: np.ndarray
    lost: float
    """The share of the episodes that stray."""


class Simulator:
    def __init__(self, log: Log, positions: np.ndarray, parts: dict[str, spaces.Space], is_ordered: np.ndarray) -> None:
        """:param is_ordered: for each dial, whether neighbouring positions are alike"""
        self.log, self.positions, self.rng = log, positions, np.random.default_rng(0)
        self.states, self.rows = as_table(log.observations).astype(float), log.states()
        self.first_steps = log.lengths.cumsum() - log.lengths
        self.times = np.arange(len(log.rewards)) - np.repeat(self.first_steps, log.lengths)
        self.episodes = self.rng.choice(np.flatnonzero(log.lengths), (N_MEMBERS, np.count_nonzero(log.lengths)))
        copies = [np.bincount(own, minlength=len(log.lengths)).repeat(log.lengths) for own in self.episodes]
        own_steps = [np.arange(len(self.rows)).repeat(own) for own in copies]

        is_class = _for_columns(parts, lambda part: isinstance(part, spaces.Discrete))
        # A space without `low` and `high` gets the bounds of the log.
        self.low = np.fmin(_for_columns(parts, lambda part: getattr(part, "low", np.nan)), self.states.min(0))
        self.high = np.fmax(_for_columns(parts, lambda part: getattr(part, "high", np.nan)), self.states.max(0))
        self.is_whole = (self.states % 1 == 0).all(0)
        self.steps = np.hstack([self.states[self.rows], positions])
        self.of_states = Encoding(self.steps[:, : len(is_class)], is_class)
        self.of_steps = Encoding(self.steps, np.concatenate([is_class, ~is_ordered]))
        self.near_states = Neighbours(self.states[self.rows], self.of_states, own_steps)
        self.near_steps = Neighbours(self.steps, self.of_steps, own_steps)
        self._fit(own_steps)

    def _inputs(self, steps: np.ndarray, times: np.ndarray | int) -> np.ndarray:
        """A time limit may have been logged as a termination, or bring a reward of its own."""
        is_last = np.broadcast_to(times == self.log.lengths.max() - 1, steps.shape[:-1])
        return np.concatenate([self.of_steps(steps), is_last[..., None]], -1)

    def _fit(self, own_steps: list[np.ndarray]) -> None:
        """The outputs are the logit of a termination, the reward without and with one, and the quantities' changes."""
        log, inputs = self.log, self._inputs(self.steps, self.times)
        changes = (self.states[self.rows + 1] - self.states[self.rows])[:, ~self.of_states.is_class]
        targets = np.column_stack([log.rewards, log.rewards, changes])
        is_known = np.repeat(~log.terminations[:, None], targets.shape[1], 1)
        is_known[:, 1] = log.terminations
        known = np.ma.array(targets, mask=~is_known)
        self._means, self._spreads = known.mean(0).filled(0), known.std(0).filled(0)
        scaled = th.Tensor(((known - self._means) / self._spreads).filled(0))
        ends, counts = th.Tensor(log.terminations), th.Tensor(is_known)
        self.networks = Ensemble(N_MEMBERS, inputs.shape[1], 1 + targets.shape[1])

        def loss(rows: np.ndarray) -> th.Tensor:
            outputs = self.networks(inputs[rows])
            errors = functional.huber_loss(outputs[..., 1:], scaled[rows], "none", delta=0.3) * counts[rows]
            return errors.sum(-1).mean() + functional.binary_cross_entropy_with_logits(outputs[..., 0], ends[rows])

        self.networks.fit(own_steps, loss, _N_UPDATES)

    def _predict(self, steps: np.ndarray, times: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
        outputs = self.networks(self._inputs(steps, times))
        return outputs[..., 0].sigmoid().numpy(), outputs[..., 1:].numpy() * self._spreads + self._means

    def _follow(self, steps: np.ndarray, time: int, near: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The next states, the rewards and the terminations, from those of the `near` steps."""
        chance, own = self._predict(steps, time)
        near_chance, theirs = self._predict(self.steps[near], self.times[near])
        had_ended, is_quantity = self.log.terminations[near], ~self.of_states.is_class
        has_ended = self.rng.random(near.shape) < had_ended + chance - near_chance
        rewards = self.log.rewards[near] + np.where(has_ended, own[..., 1], own[..., 0])
        rewards -= np.where(had_ended, theirs[..., 1], theirs[..., 0])
        states = self.states[self.rows[near] + 1]
        offsets = (steps - self.steps[near])[..., : len(is_quantity)][..., is_quantity]
        states[..., is_quantity] += offsets + (own - theirs)[..., 2:]
        states = np.where(self.is_whole, np.floor(states + self.rng.random(states.shape)), states)
        return states.clip(self.low, self.high), rewards, has_ended

    def logging_policy(self, states: np.ndarray, members: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self.positions[self.near_states.draw(states, members)[0]]

    def unsupported(self, positions: np.ndarray) -> float:
        """The share of the log's states in which no member knows a step like the one with these positions."""
        some = self.rng.permutation(len(positions))[:2_000]
        steps = np.hstack([self.states[self.rows[some]], positions[some]])
        distances = [self.near_steps.draw(steps, np.full(len(some), member))[1] for member in range(N_MEMBERS)]
        return float((np.min(distances, 0) > self.near_steps.usual).mean())

    def play(self, policy: Policy, time_limit: int | None) -> Outcome:
        """From the log's first states. Without a `time_limit`, an episode is cut where the log's own was."""
        log, longest = self.log, self.log.lengths.max()
        is_cut = ~log.terminations[(self.first_steps + log.lengths - 1)]
        has_limit = bool(time_limit) or is_cut.any() or np.mean(log.lengths == longest) > 0.1
        n_starts = max(_STEPS_FOR_EACH_MEMBER // (time_limit or longest), _FEWEST_STARTS)
        episodes = self.episodes[:, np.arange(n_starts) % self.episodes.shape[1]]
        limits = np.full(episodes.shape, time_limit) if time_limit else np.where(is_cut, log.lengths, longest)[episodes]
        rows = self.rows[self.first_steps[episodes]]
        states, members = self.states[rows], np.broadcast_to(_MEMBERS, rows.shape)
        steps, near, is_on = self.steps[np.zeros_like(rows)], np.zeros_like(rows), np.ones(rows.shape, bool)
        returns, until_lost, distances, strain = np.zeros((4, *rows.shape))
        steps_lost = np.zeros_like(rows)
        for time in range(limits.max()):
            steps[is_on] = np.hstack([states[is_on], policy(states[is_on], members[is_on], rows[is_on])])
            near[is_on], distances[is_on] = self.near_steps.draw(steps[is_on], members[is_on])
            strain = np.maximum(strain + distances / self.near_steps.usual - 1, 0)
            strays = is_on & (strain > _MOST_STRAIN) & (steps_lost == 0)
            steps_lost[strays] = limits[strays] - time if has_limit else longest
            is_on &= np.isfinite(distances)
            (states, rewards, has_ended), rows = self._follow(steps, time, near), self.rows[near] + 1
            returns += rewards * is_on
            until_lost += rewards * is_on * (steps_lost == 0)
            is_on &= ~has_ended
            if not (is_on & (time + 1 < limits)).any():
                break
            is_on &= time + 1 < limits
        if not has_limit:  # the task would have gone on
            steps_lost[is_on] = longest
        low, high = (until_lost + bound[steps_lost.clip(max=longest)] for bound in self._extremes())
        # Far from the log, the network may guess well, but it knows of no failure that the log lacks.
        guess = (low + returns.clip(2 * low - high, high)) / 2
        return Outcome(guess.mean(1), np.minimum(low, guess).mean(1), high.mean(1), float((steps_lost > 0).mean()))

    def _extremes(self) -> tuple[np.ndarray, np.ndarray]:
        """For each n, the least and the most that a logged episode earned in up to n last steps."""
        log = self.log
        totals = np.append(0, log.rewards.cumsum(dtype=float))
        n_left = np.repeat(log.lengths, log.lengths) - self.times
        to_go = totals[np.arange(len(n_left)) + n_left] - totals[:-1]
        low, high = np.zeros((2, log.lengths.max() + 1))
        np.minimum.at(low, n_left, to_go)
        np.maximum.at(high, n_left, to_go)
        return np.minimum.accumulate(low), np.maximum.accumulate(high)


def _for_columns(parts: dict[str, spaces.Space], read: Callable[[spaces.Space], ArrayLike]) -> np.ndarray:
    return np.concatenate([np.broadcast_to(read(part), part.shape or ()).ravel() for part in parts.values()])
