"""The callback in real training runs and in the Zoo, and the plot of its files."""

import sys

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch as th
import yaml
from numpy.testing import assert_allclose
from sb3_contrib import QRDQN
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_double import DHDDQL, DNDDQL, OverestimationCallback, Rainbow, measure_overestimation
from sb3_double.envs import MaximizationBias
from sb3_double.overestimation import plot_overestimation

SMALL = {"buffer_size": 500, "learning_starts": 20, "batch_size": 8, "policy_kwargs": {"net_arch": [8]}, "seed": 0}


def logged(folder):
    return pd.read_csv(folder / "overestimation.csv", index_col="timesteps")


@pytest.mark.parametrize("algorithm", [DQN, QRDQN, DHDDQL, Rainbow])
def test_training_is_the_same_with_and_without_the_callback(algorithm, tmp_path):
    def weights(callback):
        env = VecNormalize(make_vec_env("CartPole-v1", n_envs=2))
        model = algorithm("MlpPolicy", env, **SMALL).learn(160, callback)
        return th.nn.utils.parameters_to_vector(model.policy.parameters())

    callback = OverestimationCallback(eval_freq=40, n_eval_episodes=2, max_episode_steps=20, log_path=tmp_path)
    assert th.equal(weights(callback), weights(None))
    assert list(callback.results) == [40, 80, 120, 160]


def test_each_estimator_of_a_masking_agent_is_reported():
    env = MaximizationBias()
    model = DNDDQL("MlpPolicy", env, gamma=1, action_masking=True, identical_init=False, **SMALL)
    q = model.q_values(np.array([env.A, env.B]))
    first = q[:, env.A, :2].mean(axis=0).argmax()
    steps = [q[:, env.A, first]] + [q[:, env.B, q[:, env.B].mean(axis=0).argmax()]] * (first.item() == env.LEFT)
    result = measure_overestimation(model)
    assert_allclose(np.add(result.estimator_biases, result.actual), np.mean(steps, axis=0), atol=1e-6)
    assert result.estimator_biases[0] != result.estimator_biases[1]


def test_logger_and_file_hold_the_measure(tmp_path):
    env = VecFrameStack(make_vec_env("CartPole-v1", n_envs=3), 2)
    model = DNDDQL("MlpPolicy", env, **{**SMALL, "learning_starts": 1000})
    model.set_logger(configure(str(tmp_path), ["csv"]))
    model.learn(108, OverestimationCallback(eval_freq=53, n_eval_episodes=4))

    table, progress = logged(tmp_path), pd.read_csv(tmp_path / "progress.csv").dropna(subset="overestimation/bias")
    assert table.index.tolist() == progress["time/total_timesteps"].tolist() == [54, 108]
    assert_allclose(progress[[f"overestimation/{column}" for column in table]], table)
    result = measure_overestimation(model, n_episodes=4)
    expected = [result.bias, result.predicted, result.actual, *result.interval, 0, *result.estimator_biases]
    assert_allclose(table.loc[108], expected)


def test_a_continued_run_extends_the_file_and_a_new_run_replaces_it(tmp_path):
    def learn(model, **kwargs):
        callback = OverestimationCallback(gym.make("CartPole-v1"), eval_freq=8, n_eval_episodes=1, log_path=tmp_path)
        model.learn(16, callback, **kwargs)
        return logged(tmp_path).index.tolist()

    model = DQN("MlpPolicy", "CartPole-v1", **SMALL)
    assert learn(model) == [8, 16]
    model.save(tmp_path / "checkpoint")
    assert learn(model, reset_num_timesteps=False) == [8, 16, 24, 32]
    resumed = DQN.load(tmp_path / "checkpoint", gym.make("CartPole-v1"))
    assert learn(resumed, reset_num_timesteps=False) == [8, 16, 24, 32]
    assert learn(model) == [8, 16]


@pytest.mark.parametrize(
    ("algo", "env_id", "settings"),
    [
        ("qrdqn", "CartPole-v1", {"policy": "MlpPolicy", "normalize": True, "n_envs": 2}),
        ("dn_ddql", "CartPole-v1", {"policy": "MlpPolicy", "frame_stack": 2}),
        (
            "dqn",
            "BreakoutNoFrameskip-v4",
            {
                "policy": "CnnPolicy",
                "frame_stack": 4,
                "env_wrapper": [{"stable_baselines3.common.atari_wrappers.AtariWrapper": {"screen_size": 36}}],
            },
        ),
    ],
)
def test_a_zoo_file_can_name_the_callback(algo, env_id, settings, tmp_path, monkeypatch):
    from rl_zoo3.train import train

    callback = {"sb3_double.OverestimationCallback": {"eval_freq": 20, "n_eval_episodes": 2, "max_episode_steps": 30}}
    config = tmp_path / "config.yml"
    config.write_text(yaml.dump({env_id: {**settings, "n_timesteps": 40, "buffer_size": 50, "callback": [callback]}}))
    options = f"--algo {algo} --env {env_id} --eval-freq -1 --seed 0".split()
    monkeypatch.setattr(sys, "argv", ["train", *options, "-conf", str(config), "-f", str(tmp_path)])
    train()
    table = logged(tmp_path / algo / f"{env_id}_1")
    assert table.index.tolist() == [20, 40]
    assert np.isfinite(table).all(axis=None)


@pytest.mark.parametrize(
    ("algorithm", "arguments", "message"),
    [
        (PPO, {}, "not PPO"),
        (DQN, {"eval_env": MaximizationBias()}, "actions"),
        (DQN, {"eval_freq": 0}, "eval_freq"),
        (DQN, {"n_eval_episodes": "ten"}, "n_eval_episodes"),
    ],
)
def test_mistakes_are_refused_before_the_first_step(algorithm, arguments, message):
    model = algorithm("MlpPolicy", "CartPole-v1")
    with pytest.raises((TypeError, ValueError), match=message):
        model.learn(10, OverestimationCallback(**arguments))
    assert model.num_timesteps == 0


def write_run(folder, timesteps, predicted):
    folder.mkdir(parents=True)
    table = pd.DataFrame({"timesteps": timesteps, "predicted": predicted, "actual": -predicted})
    table.to_csv(folder / "overestimation.csv", index=False)


def test_the_plot_shows_the_median_and_the_middle_80_percent(tmp_path):
    for seed in range(11):
        write_run(tmp_path / str(seed), [10, 20, 30] if seed else [10, 20], predicted=seed**2)
    ax = plot_overestimation([tmp_path, tmp_path / "3" / "overestimation.csv"])
    plt.close(ax.figure)
    assert {line.get_label(): line.get_xydata().tolist() for line in ax.lines} == {
        "Predicted value": [[10, 25], [20, 25]],
        "True return": [[10, -25], [20, -25]],
    }
    assert [set(band.get_paths()[0].vertices[:, 1]) for band in ax.collections] == [{1, 81}, {-1, -81}]


def test_the_plot_names_missing_and_mismatched_runs(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"overestimation\.csv"):
        plot_overestimation(tmp_path)
    write_run(tmp_path / "a", [10], 0)
    write_run(tmp_path / "b", [15], 0)
    with pytest.raises(ValueError, match="in common"):
        plot_overestimation(tmp_path)
