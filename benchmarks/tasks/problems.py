"""Each task by name, with its budget of steps and the returns that score 0 and 1."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from . import awkward_returns, awkward_scales, everyday, hidden_state, many_actions

FIRST_EVALUATION_SEED, N_EPISODES = 100_000, 30


class Problem(NamedTuple):
    make: Callable[[], gym.Env]
    budget: int
    policy: str = "MlpPolicy"
    n_envs: int = 1
    bounds: tuple[float, float] | None = None
    """The returns that score 0 and 1, for a task without a rule."""
    is_stopped: bool = False
    """The agent is told of a billion steps, and a callback stops it at the budget."""
    longest_episode: int = 1_000


def minigrid() -> gym.Env:
    from minigrid.wrappers import ImgObsWrapper

    return ImgObsWrapper(gym.make("MiniGrid-Empty-Random-6x6-v0"))


def highway() -> gym.Env:
    return gym.make("highway_env:highway-fast-v0")


def lander() -> gym.Env:
    return gym.make("LunarLander-v3")


def popgym(name: str, budget: int = 100_000) -> Problem:
    return Problem(functools.partial(hidden_state.popgym, name), budget, bounds=(0, 1))


KINDS = everyday, awkward_scales, awkward_returns, hidden_state, many_actions
TASKS = [task for kind in KINDS for task in kind.TUNING + kind.HELD_OUT]
PROBLEMS = {task.__name__: Problem(task, task.budget, task.policy) for task in TASKS} | {
    "CartPole": Problem(lambda: gym.make("CartPole-v1"), 100_000, bounds=(22, 500)),
    "CartPole64": Problem(lambda: gym.make("CartPole-v1"), 100_000, n_envs=64, bounds=(22, 500)),
    "Acrobot": Problem(lambda: gym.make("Acrobot-v1"), 50_000, bounds=(-500, -80)),
    "MiniGrid": Problem(minigrid, 30_000, "CnnPolicy", bounds=(0.3, 0.97)),
    "CliffWalking": Problem(lambda: gym.make("CliffWalking-v1"), 30_000, bounds=(-1_000, -13)),
    "Highway": Problem(highway, 10_000, bounds=(21, 30)),
    "Acrobot6k": Problem(lambda: gym.make("Acrobot-v1"), 6_000, bounds=(-500, -80)),
    "CartPole15k": Problem(lambda: gym.make("CartPole-v1"), 15_000, bounds=(22, 500)),
    "CartPoleStopped": Problem(lambda: gym.make("CartPole-v1"), 30_000, bounds=(22, 500), is_stopped=True),
    "Lander20k": Problem(lander, 20_000, bounds=(-130, 250)),
    "Lander50k": Problem(lander, 50_000, bounds=(-130, 250)),
    "LanderStopped": Problem(lander, 100_000, bounds=(-130, 250), is_stopped=True),
    "Lander": Problem(lander, 100_000, bounds=(-130, 250)),
    "BlindLander": Problem(hidden_state.blind_lander, 100_000, bounds=(-130, 250)),
    "PositionOnlyCartPole": popgym("PositionOnlyCartPoleEasy"),
    "NoisyPositionOnlyCartPole": popgym("NoisyPositionOnlyCartPoleEasy"),
    "RepeatPrevious": popgym("RepeatPreviousEasy"),
    "RepeatFirst": popgym("RepeatFirstEasy"),
    "CountRecall": popgym("CountRecallEasy", 500_000),
    "MemoryS7": Problem(hidden_state.memory_maze, 500_000, "CnnPolicy", bounds=(0, 1)),
    "Pendulum": Problem(lambda: gym.make("Pendulum-v1"), 20_000, bounds=(-1_200, -150)),
    "LanderContinuous": Problem(lambda: gym.make("LunarLanderContinuous-v3"), 100_000, bounds=(-200, 260)),
    "BipedalWalker": Problem(lambda: gym.make("BipedalWalker-v3"), 300_000, bounds=(-100, 300), longest_episode=1_600),
    "Hopper": Problem(lambda: gym.make("Hopper-v5"), 500_000, bounds=(0, 2_300)),
    "HalfCheetah": Problem(lambda: gym.make("HalfCheetah-v5"), 1_000_000, bounds=(0, 9_500)),
}


def in_other_units(problem: Problem, obs_gain: float, reward_gain: float) -> Problem:
    """For a task whose observations are floats. Its bounds are scaled too."""

    def make() -> gym.Env:
        env = gym.wrappers.TransformReward(problem.make(), lambda reward: reward * reward_gain)
        space = gym.spaces.Box(-np.inf, np.inf, env.observation_space.shape)
        return gym.wrappers.TransformObservation(env, lambda obs: obs * np.float32(obs_gain), space)

    low, high = bounds(problem)
    return problem._replace(make=make, bounds=(low * reward_gain, high * reward_gain))


def mean_return(problem: Problem, act: Callable[[list[Any], list[Any]], Any]) -> float:
    """:param act: from the environments and their observations to their actions. Ended ones ignore theirs."""
    envs = [problem.make() for _ in range(N_EPISODES)]
    rows = [env.reset(seed=FIRST_EVALUATION_SEED + index)[0] for index, env in enumerate(envs)]
    running, total = set(range(N_EPISODES)), 0.0
    for _ in range(problem.longest_episode):
        if not running:
            break
        for index, action in enumerate(act(envs, rows)):
            if index in running:
                rows[index], reward, terminated, truncated, _ = envs[index].step(action)
                total += float(reward)
                if terminated or truncated:
                    running.remove(index)
    return total / N_EPISODES


@functools.cache
def bounds(problem: Problem) -> tuple[float, float]:
    if problem.bounds:
        return problem.bounds
    space = problem.make().action_space
    space.seed(0)
    random = mean_return(problem, lambda envs, _: [space.sample() for _ in envs])
    constants = range(space.n) if isinstance(space, gym.spaces.Discrete) else [space.sample() for _ in range(20)]
    idle = [mean_return(problem, lambda envs, _, a=action: [a] * len(envs)) for action in constants]
    return max(random, *idle), mean_return(problem, lambda envs, _: [env.rule() for env in envs])
