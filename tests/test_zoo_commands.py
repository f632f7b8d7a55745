"""Each of the Zoo's commands, with wrappers, masks, other files and the user's own parts."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rl_zoo3
import yaml
from small_studies import OUTSIDE
from zoo_commands import manager, saved_block, zoo

from sb3_double import DoubleDQN
from sb3_double.presets import AGENTS

STOCK = Path(rl_zoo3.__file__).parent / "hyperparams"
SB3_ATARI = "stable_baselines3.common.atari_wrappers"
CARTPOLE = "--algo double_dqn --env CartPole-v1"
FIRST, SECOND = "logs/double_dqn/CartPole-v1_1", "logs/double_dqn/CartPole-v1_2"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(OUTSIDE)
    __import__("corridor_task")


def conf(**block):
    block = {"n_timesteps": 40, "learning_starts": 20, "callback": "sb3_double.ResumeCallback"} | block
    Path("conf.yml").write_text(yaml.safe_dump({"default": block}))
    return "conf.yml"


def every_command(task, options):
    evaluation = "--eval-freq 20 --eval-episodes 1"
    zoo("train", f"{task} {evaluation} {options} --save-replay-buffer")
    (run,) = Path("logs").glob("*/*_1")
    for stored in (run / "checkpoint.zip", run / f"{run.name.removesuffix('_1')}.zip"):
        zoo("train", f"{task} {evaluation} -n 24 -i {stored}")
    zoo("enjoy", f"{task} -f logs -n 20 --no-render --stochastic")
    zoo("record_video", f"{task} -f logs -n 20 --no-render --stochastic")
    assert list(Path("logs").glob("*/*_3/videos/*.mp4"))
    zoo("train", f"{task} {options} -optimize --n-trials 2 --no-optim-plots --eval-episodes 2")
    assert not Path("checkpoint.zip").exists()


@pytest.mark.slow
def test_a_video_of_a_task_from_another_package():
    Path("drawn.py").write_text(
        "import gymnasium as gym\ngym.register('Drawn-v0', gym.spec('CartPole-v1').entry_point)"
    )
    content = {"algos": "c51", "envs": "Drawn-v0", "gym_packages": "drawn", "seeds": 1, "n_timesteps": 10}
    Path("study.yml").write_text(yaml.safe_dump(content | {"evaluation": {"points": 1, "final_episodes": 1}}))
    subprocess.run([sys.executable, "-m", "sb3_double.study", "study", "study.yml"], check=True)
    command = "-m rl_zoo3.record_video --algo c51 --env Drawn-v0 -f . -n 5 --no-render"
    subprocess.run([sys.executable, *command.split()], cwd="runs", check=True)
    assert list(Path("runs").glob("*/*_1/videos/*.mp4"))


def test_masks_reach_every_command():
    settings = conf(action_masking=True, evaluation_eps=1.0, n_envs=2)
    with pytest.MonkeyPatch.context() as patch:  # so that the Zoo's evaluations explore too
        patch.setattr("rl_zoo3.exp_manager.ExperimentManager.is_minigrid", staticmethod(lambda env_id: True))
        every_command("--algo double_dqn --env Strict-v0", f"-conf {settings}")


def test_own_classes_and_functions_reach_every_command():
    every_command(CARTPOLE, "-conf own_parts")


def test_a_model_without_the_zoos_records_runs_no_code():
    zoo("train", f"{CARTPOLE} -conf own_parts --eval-freq -1")
    shutil.copy(f"{FIRST}/CartPole-v1.zip", "found.zip")
    with pytest.raises(ValueError, match="trusted=True"):
        zoo("train", f"{CARTPOLE} -i found.zip -n 8")


@pytest.mark.parametrize("normalize", [True, {"norm_reward": False}, "dict(norm_obs=False)"])
def test_stacked_frames_are_normalised_in_every_command(normalize):
    every_command(CARTPOLE, f"-conf {conf(normalize=normalize, frame_stack=3)}")
    assert DoubleDQN.load("logs/double_dqn/CartPole-v1_3/CartPole-v1.zip").observation_space.shape == (12,)


@pytest.mark.parametrize(
    "env", ["ALE/Pong-v5", "PongNoFrameskip-v4", "MinAtar/Breakout-v1", "MountainCar-v0", "Acrobot-v1"]
)
@pytest.mark.slow
def test_shipped_blocks_in_every_command(env):
    small = "buffer_size:200 env_kwargs:{'max_episode_steps':200} callback:'sb3_double.ResumeCallback'"
    every_command(f"--algo dh_ddql --env {env}", f"-n 32 -params {small}")


def test_the_policy_suits_the_wrapped_observations():
    flat = manager(
        "logs", "c51", "MinAtar/Breakout-v1", config=conf(env_wrapper="gymnasium.wrappers.FlattenObservation")
    )
    assert flat.block()["policy"] == "MlpPolicy"
    timed = {"gymnasium.wrappers.TimeAwareObservation": {"flatten": False}}
    assert (
        manager("logs", "c51", "CartPole-v1", config=conf(env_wrapper=[timed])).block()["policy"] == "MultiInputPolicy"
    )


@pytest.mark.parametrize("algo", AGENTS)
@pytest.mark.parametrize(("file", "n_quantiles"), [("dqn.yml", None), ("qrdqn.yml", 10)])
def test_the_zoos_own_files_serve_as_conf(algo, file, n_quantiles):
    model, _ = manager("logs", algo, "CartPole-v1", config=str(STOCK / file)).setup_experiment()
    assert (model.n_quantiles, model.target_update_interval) == (
        n_quantiles or AGENTS[algo].preset.get("n_quantiles"),
        10,
    )


@pytest.mark.parametrize(
    "wrappers",
    [
        [f"{SB3_ATARI}.AtariWrapper"],
        [{f"{SB3_ATARI}.AtariWrapper": {"frame_skip": 1}}],
        [f"{SB3_ATARI}.MaxAndSkipEnv", f"{SB3_ATARI}.WarpFrame"],
        ["sb3_double.atari.AtariWrapper"],
    ],
)
def test_an_atari_step_is_four_frames_under_any_wrapper(wrappers):
    changes = {"env_wrapper": wrappers, "buffer_size": 100}
    experiment = manager("logs", "double_dqn", "ALE/Pong-v5", config=str(STOCK / "dqn.yml"), hyperparams=changes)
    env = experiment.setup_experiment()[0].env
    env.reset()
    first, second = (env.step(np.zeros(1, int))[3][0]["episode_frame_number"] for _ in range(2))
    assert second - first == 4


@pytest.mark.parametrize("stored", ["checkpoint.zip", "CartPole-v1.zip"])
def test_the_recorded_settings_are_those_that_were_trained(stored):
    zoo("train", f"{CARTPOLE} -conf {conf(gamma=0.5, tau=0.3)} -n 24")
    assert saved_block(FIRST)["n_timesteps"] == 24
    zoo("train", f"{CARTPOLE} -conf {conf(gamma=0.9)} -n 8 -i {FIRST}/{stored}")
    model, block = DoubleDQN.load(f"{SECOND}/CartPole-v1.zip"), saved_block(SECOND)
    assert (model.gamma, model.tau, model.num_timesteps) == (0.9, 0.3, 32)
    assert (block["gamma"], block["tau"], block["n_timesteps"]) == (0.9, 0.3, 8)
    for change in ({"policy_kwargs": {"net_arch": [3]}}, {"policy": "CnnPolicy"}):
        with pytest.raises(ValueError, match="cannot change"):
            zoo("train", f"{CARTPOLE} -conf {conf(**change)} -i {FIRST}/{stored}")


def test_a_run_goes_on_in_its_own_curve():
    for seed in (0, 1):
        zoo("train", f"{CARTPOLE} -conf {conf()} --seed {seed} -tb curves")
    zoo("train", f"{CARTPOLE} -n 8 -tb curves -i {FIRST}/checkpoint.zip")
    assert [len(list(folder.iterdir())) for folder in sorted(Path("curves").glob("*/DoubleDQN_*"))] == [2, 1]


def test_two_seeds_share_no_start_state():
    runs = [manager("logs", "double_dqn", "Acrobot-v1", seed=seed, eval_freq=100) for seed in (0, 1)]
    starts = [row for run in runs for row in run.setup_experiment()[0].env.reset()]
    starts += [row for run in runs for row in run.callbacks[0].eval_env.reset()]
    assert len(set(map(bytes, starts))) == len(starts) == 18


def test_a_command_line_that_the_system_cannot_encode(monkeypatch):
    monkeypatch.setattr(sys, "orig_argv", ["\udcff"])  # no encoding takes it, as cp1252 takes no ε
    manager("logs", "double_dqn", "CartPole-v1").setup_experiment()
    assert saved_block(FIRST)["policy"] == "MlpPolicy"


@pytest.mark.parametrize("typed", ["100.000", "50,000"])
def test_a_grouped_number_on_the_command_line_is_refused(typed):
    with pytest.raises(ValueError, match=f"buffer_size.*{typed} is ambiguous"):
        zoo("train", f"{CARTPOLE} -n 8 -params buffer_size:{typed}")
