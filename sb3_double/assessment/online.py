"""`model.assess`"""

import base64
import contextlib
import html
import io
import os
import warnings
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.dqn import DQN

from sb3_double.assessment import findings
from sb3_double.assessment.baselines import best_constant, rival_of
from sb3_double.assessment.episodes import Player, playground
from sb3_double.assessment.findings import Finding
from sb3_double.assessment.picture import draw
from sb3_double.overestimation import Overestimation, measure_overestimation
from sb3_double.overestimation.environment import OtherWrappersError
from sb3_double.parts.assembly import Parts
from sb3_double.parts.curve import Curve
from sb3_double.saving.atomic import replacing
from sb3_double.statistics import MIN_SEEDS, mean_interval, with_interval
from sb3_double.validation import whole

_USUAL_EPISODES, _MOST_EPISODES, _MOST_STEPS = 20, 1_000, 5_000


@dataclass(frozen=True, repr=False)
class Assessment:
    """It prints as a few lines, and shows as a picture in a notebook.

    :param scores: of each episode, for "agent", "random" and "constant". All three played the same seeds.
    :param n_cut: how many of those episodes were cut at `max_episode_steps`
    :param values: the predicted value beside the real one; None if the environment pays other rewards than in training
    :param findings: each has a `cause` and its `evidence`
    """

    scores: dict[str, np.ndarray]
    best_constant_action: object
    n_cut: int
    max_episode_steps: int
    values: Overestimation | None
    gamma: float
    findings: list[Finding]
    curve: Curve

    @property
    def score(self) -> float:
        """The greedy policy's mean return."""
        return float(self.scores["agent"].mean())

    @property
    def interval(self) -> tuple[float, float]:
        """Student's 95% interval for `score`, over the episodes."""
        _, low, high = mean_interval(self.scores["agent"])
        return float(low), float(high)

    @property
    def random_score(self) -> float:
        return float(self.scores["random"].mean())

    @property
    def best_constant_score(self) -> float:
        return float(self.scores["constant"].mean())

    def plot(self, path: str | os.PathLike[str] | None = None) -> Figure:
        """The scores beside the run's learning curve. The suffix of `path` names the format."""
        figure = draw(self.scores, self.curve, [finding.cause for finding in self.findings])
        if path is not None:
            with replacing(Path(path)) as file:
                figure.savefig(file, format=Path(path).suffix[1:] or "png", dpi=150)
        return figure

    def __repr__(self) -> str:
        agent, random, constant = (with_interval(mean_interval(scores)) for scores in self.scores.values())
        lines = [
            f"Greedy score:         {agent}, the mean of {len(self.scores['agent'])} episodes and its 95% interval",
            f"Random play:          {random}",
            f"Best constant action: {constant}, by always taking {self.best_constant_action}",
        ]
        if self.values:
            predicted, actual = self.values.predicted, self.values.actual
            lines.append(f"Predicted value:      {predicted:.4g}, and really {actual:.4g}, with gamma={self.gamma:g}")
        if self.n_cut:
            lines.append(f"{self.n_cut} episodes did not end, and were cut at {self.max_episode_steps:,} steps.")
        return "\n".join([*lines, *map(str, self.findings)])

    def _repr_html_(self) -> str:
        self.plot().savefig(picture := io.BytesIO(), format="png", dpi=150)
        source = f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
        return (
            f'<pre style="white-space: pre-wrap; word-break: normal; font-family: monospace">'
            f"{html.escape(repr(self))}</pre>"
            f'<img alt="Scores and learning curve" width="800" style="max-width: 100%" src="{source}">'
        )


def assess(
    model: DQN, parts: Parts, env: GymEnv | str | None, n_episodes: int | None, max_steps: int, seed: int
) -> Assessment:
    n_episodes = None if n_episodes is None else whole("n_episodes", n_episodes, MIN_SEEDS)
    max_steps, layout, run = whole("max_episode_steps", max_steps, 1), parts.actor.layout, parts.run
    with playground(model, env, seed) as vec_env:
        agent = Player(model, vec_env, layout, max_steps, seed)
        agent.scores(n_episodes or _USUAL_EPISODES)
        length = np.mean([episode.length for episode in agent.episodes])
        # Short episodes are cheap and noisy. But a run with few steps may have a slow simulator.
        affordable = min(int(min(run.steps_of_all_runs // 4, _MOST_STEPS) / length), _MOST_EPISODES)
        n_episodes = n_episodes or max(affordable, _USUAL_EPISODES)
        random = rival_of(agent)
        scores = {"agent": agent.scores(n_episodes), "random": random.scores(n_episodes)}
        positions, constant = best_constant(agent)
        scores["constant"] = constant.scores(n_episodes)
    values = _values(model, env, max(n_episodes // 2, MIN_SEEDS), max_steps, seed)
    # A step's value covers the horizon, or on average half an episode.
    at_stake = np.ptp([each.mean() for each in scores.values()]) / max(length * (1 - model.gamma), 2)
    evidence = {
        "no better than a constant action": findings.no_better_than_constant(scores["agent"], scores["constant"]),
        "no reward ever met": findings.no_reward(run.curve, parts.replay.buffer, scores["agent"]),
        "still improving": findings.still_improving(run.curve, scores["agent"]),
        "values far off": findings.values_far_off(values, 0 if parts.collector.normalizer else at_stake),
        "hidden state": None if run.settings.memory else findings.hidden_state(random.episodes + agent.episodes),
    }
    return Assessment(
        scores,
        layout.action_of(layout.choice_of(np.array([positions])))[0],
        sum(episode.is_cut for player in (agent, random, constant) for episode in player.episodes),
        max_steps,
        values,
        model.gamma,
        [Finding(cause, text) for cause, text in evidence.items() if text],
        deepcopy(run.curve),
    )


def _values(model: DQN, env: GymEnv | str | None, n_episodes: int, max_steps: int, seed: int) -> Overestimation | None:
    with contextlib.suppress(OtherWrappersError), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The bias is undefined")  # a finding says so
        return measure_overestimation(model, env, n_episodes, max_episode_steps=max_steps, seed=seed)
    return None
