"""AutoDQN's Atari block trains on ALE's vector environment, and everything else plays the wrapped games."""

from pathlib import Path

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import DummyVecEnv
from tasks import assert_same_weights
from zoo_commands import manager, zoo

from sb3_double import AutoDQN
from sb3_double.zoo.native_twin import NativeTwin

WRAPPER = "sb3_double.atari.NativeAtariWrapper"
RIGHT = 2


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    n_threads = th.get_num_threads()
    yield
    th.set_num_threads(n_threads)


def prepared(game, **options):
    experiment = manager("logs", "auto_dqn", game, **options)
    block = experiment.read_hyperparameters()[0]
    _, experiment.env_wrapper, _, experiment.vec_env_wrapper = experiment._preprocess_hyperparams(block)
    return experiment


def twin_and_wrapped(game):
    """In the same state. The wrapper's reset takes the twin's first two steps."""
    experiment = prepared(game, hyperparams={"env_wrapper": [{WRAPPER: {"screen_size": 42, "noop_max": 0}}]})
    twin, wrapped = experiment.create_envs(1, no_log=True), experiment.create_envs(1, eval_env=True)
    assert (type(twin.unwrapped), type(wrapped.unwrapped)) == (NativeTwin, DummyVecEnv)
    assert twin.observation_space == wrapped.observation_space
    first, own_first = wrapped.reset(), twin.reset()
    assert not first[0, :3].any() and not own_first[0, :3].any() and own_first[0, 3].any()
    twin.step(np.array([0]))
    assert (twin.step(np.array([RIGHT]))[0][0, 3] == first[0, 3]).all()
    return twin, wrapped


def test_both_show_the_same_pixels_and_pay_the_same():
    envs, total = twin_and_wrapped("PongNoFrameskip-v4"), 0
    for step, actions in enumerate(np.random.default_rng(0).integers(6, size=(100, 1))):
        (own, own_reward, *_), (stack, reward, *_) = (env.step(actions) for env in envs)
        assert (own[0, -step - 2 :] == stack[0, -step - 2 :]).all() and own_reward == reward
        total += abs(reward)
    assert total


def test_in_both_a_lost_life_clears_the_stack_and_the_next_ball_comes_without_fire():
    def ends_of_lives(env):
        steps = (env.step(np.array([0])) for _ in range(200))
        return [(obs[0], infos[0]) for obs, _, dones, infos in steps if dones[0]][:5]

    own, wrapped = map(ends_of_lives, twin_and_wrapped("BreakoutNoFrameskip-v4"))
    assert (own[0][1]["terminal_observation"] == wrapped[0][1]["terminal_observation"]).all()
    for ends in (own, wrapped):
        assert ["episode" in info for _, info in ends] == [False] * 4 + [True]
        assert all(stack[3].any() and not stack[:3].any() for stack, _ in ends)


@pytest.mark.parametrize(
    "options",
    [
        {"hyperparams": {"env_wrapper": "sb3_double.atari.AtariWrapper"}},
        {"hyperparams": {"env_wrapper": [WRAPPER, "gymnasium.wrappers.RecordEpisodeStatistics"]}},
        {"hyperparams": {"env_wrapper": [{WRAPPER: {"action_repeat_probability": 0.5}}]}},
        {"hyperparams": {"monitor_kwargs": {"info_keywords": ("lives",)}}},
        {"env_kwargs": {"mode": 1}},
        {"vec_env_type": "subproc"},
    ],
)
def test_whatever_the_twin_lacks_brings_the_wrappers_back(options):
    assert prepared("ALE/Pong-v5", **options)._twin is None


def test_a_seed_gives_one_run_that_is_logged_in_frames_and_goes_on():
    task, run = "--algo auto_dqn --env ALE/Pong-v5", "logs/auto_dqn/ALE-Pong-v5_{}"
    small = "n_envs:2 learning_starts:40 batch_size:4 buffer_size:200 --env-kwargs max_num_frames_per_episode:100"
    for _ in range(2):
        zoo("train", f"{task} -n 60 --seed 1 --eval-freq -1 -params {small}")
    stored = [f"{run.format(number)}/ALE-Pong-v5.zip" for number in (1, 2)]
    assert_same_weights(*map(AutoDQN.load, stored))
    zoo("train", f"{task} -n 52 --eval-freq 100 --eval-episodes 1 -i {stored[0]}")
    for number in (1, 3):
        assert len(list(Path(run.format(number)).glob("*.monitor.csv"))) == 1
        assert load_results(run.format(number))["l"].tolist() == [100, 100]
    zoo("enjoy", f"{task} -f logs -n 3 --no-render")
