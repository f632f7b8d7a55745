import json
import os
import sys

import numpy as np
import pytest
import torch as th
from rl_zoo3.enjoy import enjoy
from small_studies import OUTSIDE, SMALL, error_line, record, study, trouble, write_study
from stable_baselines3 import DQN
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.utils import get_device

from sb3_double import DoubleDQN
from sb3_double.study.launch import launcher
from sb3_double.study.plan.folder import claimed
from sb3_double.study.plan.imports import Imports
from sb3_double.study.plan.study_file import make_plan, read_plan
from sb3_double.study.run.builder import RunBuilder
from sb3_double.study.run.evaluation import evaluate
from sb3_double.study.run.preflight import check_cells
from sb3_double.study.run.training import Machine, Training
from sb3_double.zoo.seeds import spread


@pytest.fixture(autouse=True)
def outside_package(monkeypatch):
    monkeypatch.syspath_prepend(OUTSIDE)


def final_scores(folder, run="double_dqn/Corridor-v0_1"):
    return record(folder, run)["evaluations"][-1]["scores"]


def test_arguments_and_wrappers_reach_training_evaluation_and_enjoy(tmp_path, monkeypatch, capsys):
    algos = ["dqn", {"name": "DN, two buffers", "algo": "dn_ddql", "hyperparams": {"partition": "episode"}}]
    wrapper = {"corridor_task.Always": {"action": 1}}
    assert study(tmp_path, "--jobs", "2", algos=algos, env_kwargs={"pay": 2, "bonus": 10}, env_wrapper=wrapper) == 0
    for log_folder, algo in (("", "dqn"), ("variants/DN_two_buffers/", "dn_ddql")):
        run = f"{log_folder}{algo}/Corridor-v0_1"
        stored = record(tmp_path, run)
        assert [item["timesteps"] for item in stored["evaluations"]] == [50, 100, 150, 200]
        assert [item["scores"] for item in stored["evaluations"]] == [[60] * 2] * 3 + [[60] * 3]
        assert th.__version__.startswith(stored["versions"][0]["torch"])
        assert stored["arguments"]["gamma"] == 0.99
        assert set(load_results(tmp_path / "runs" / run)["r"]) == {60}
        # The true values are 12 (1 + γ + ...), from each of the five steps.
        actual = np.mean([12 * (1 - 0.99**left) / 0.01 for left in range(1, 6)])
        assert stored["evaluations"][-1]["actual"] == pytest.approx(actual)

        capsys.readouterr()
        options = f"--algo {algo} --env Corridor-v0 --gym-packages corridor_task --no-render -n 5"
        monkeypatch.setattr(sys, "argv", ["enjoy", *options.split(), "-f", str(tmp_path / "runs" / log_folder)])
        enjoy()
        assert "Episode Reward: 60.00" in capsys.readouterr().out
    assert stored["arguments"]["partition"] == "episode"


def test_all_agents_meet_the_same_episodes_and_no_training_episode(tmp_path):
    recurrent = {"policy": "MlpLstmPolicy", "n_steps": 100, "n_epochs": 1, "batch_size": 100}
    algos = ["double_dqn", {"algo": "ppo_lstm", "hyperparams": recurrent}]
    assert study(tmp_path, "--jobs", "2", algos=algos, seeds=2, env_kwargs={"luck": 1}, hyperparams={}) == 0
    first, second = final_scores(tmp_path), final_scores(tmp_path, "double_dqn/Corridor-v0_2")
    assert first == final_scores(tmp_path, "ppo_lstm/Corridor-v0_1")
    assert len({*first, *second}) == 6
    trained = load_results(tmp_path / "runs/double_dqn/Corridor-v0_1")["r"].to_numpy()
    assert np.abs(trained[:, None] - first).min() > 1e-5
    assert record(tmp_path, "ppo_lstm/Corridor-v0_1")["evaluations"][-1]["epsilon"] is None


def test_evaluation_does_not_change_what_is_learned(tmp_path):
    algos = [{"name": f"{n} points", "algo": "dqn", "evaluation": {"points": n, "epsilon": 0.5}} for n in (1, 4)]
    assert study(tmp_path, algos=algos, env_kwargs={"luck": 1}) == 0
    logs = [load_results(tmp_path / f"runs/variants/{n}_points/dqn/Corridor-v0_1")["r"] for n in (1, 4)]
    models = [DQN.load(path) for path in tmp_path.glob("runs/**/Corridor-v0.zip")]
    assert logs[0].equals(logs[1])
    assert np.array_equal(*(model.policy.parameters_to_vector() for model in models))


def test_evaluation_follows_its_protocol(tmp_path):
    clipped = {"gymnasium.wrappers.ClipReward": {"max_reward": 1}}
    tasks = [
        {"name": "random", "env": "Corridor-v0", "env_kwargs": {"pay": 0, "bonus": 1, "length": 100}},
        {"name": "masked", "env": "OnlyLeft-v0", "env_kwargs": {"bonus": 1}, "hyperparams": {"action_masking": True}},
        {"name": "endless", "env": "Corridor-v0", "env_kwargs": {"pay": 3, "length": -1}, "env_wrapper": clipped},
    ]
    evaluation = {"points": 1, "final_episodes": 12, "epsilon": 1, "max_episode_steps": 150}
    assert study(tmp_path, "--jobs", "2", envs=tasks, evaluation=evaluation) == 0
    random, masked, endless = (
        final_scores(tmp_path, f"variants/double_dqn@{task['name']}/double_dqn/{task['env']}_1") for task in tasks
    )
    assert np.mean(random) == pytest.approx(50, abs=5)  # 3.5 standard errors
    assert masked == [5] * 12
    assert endless == [450] * 12


def test_dials_nested_observations_and_masks_in_info(tmp_path, monkeypatch, capsys):
    changes = {"hyperparams": SMALL["hyperparams"] | {"action_masking": True}, "env_kwargs": {"bonus": 1}}
    assert study(tmp_path, envs="Dials-v0", evaluation={"points": 1, "epsilon": 1}, **changes) == 0
    assert np.mean(final_scores(tmp_path, "double_dqn/Dials-v0_1")) == pytest.approx(7.5, abs=0.7)
    options = "enjoy --algo double_dqn --env Dials-v0 --no-render -n 5 -f"
    monkeypatch.setattr(sys, "argv", [*options.split(), str(tmp_path / "runs")])
    enjoy()
    assert "Episode Length 5" in capsys.readouterr().out


def test_an_atari_score_is_that_of_a_whole_game(tmp_path):
    protocol = {"epsilon": 1, "overestimation": False}
    content = {"algos": "dqn", "envs": "ALE/SpaceInvaders-v5", "seeds": 1, "evaluation": protocol}
    (cell,) = make_plan(content | {"hyperparams": {"buffer_size": 10}}, tmp_path).cells
    assert cell.settings["env_kwargs"]["frameskip"] == 1
    builder = RunBuilder(cell.runs(tmp_path)[0], "cpu", [])
    model, games = builder.build_model(), []
    wrap = builder.env_wrapper
    builder.env_wrapper = lambda env: games.append(env) or wrap(env)
    (score,) = evaluate(model, builder, 0, 1)["scores"]
    # SB3's Monitor lies beneath the lost lives and the clipping.
    assert games[0].get_wrapper_attr("get_episode_rewards")() == [score]


@pytest.mark.parametrize(("order", "resumed_at"), [("SIGKILL", 100), ("SIGTERM", 127)])
def test_a_run_that_was_cut_off_goes_on_from_its_checkpoint(tmp_path, order, resumed_at):
    wrapper = trouble(tmp_path, order, at=127)
    assert study(tmp_path, env_wrapper=wrapper) == 1
    early = record(tmp_path)["evaluations"]
    assert study(tmp_path, env_wrapper=wrapper) == 0
    stored, folder = record(tmp_path), tmp_path / "runs/double_dqn/Corridor-v0_1"
    assert stored["resumed_at"] == [resumed_at]
    assert stored["evaluations"][:2] == early
    assert [item["timesteps"] for item in stored["evaluations"]] == [50, 100, 150, 200]
    model = DoubleDQN.load(folder / "Corridor-v0.zip")
    assert (model.num_timesteps, model._n_updates) == (200, 15)
    assert 190 <= load_results(folder)["l"].sum() <= 200
    assert not (folder / "checkpoint.zip").exists()


def test_a_failure_stops_no_other_run_and_only_it_runs_again(tmp_path, capsys):
    changes = {"algos": "dqn", "seeds": 2, "env_wrapper": trouble(tmp_path, "ValueError", at=120)}
    assert study(tmp_path, **changes) == 1
    output = capsys.readouterr().out
    assert "FAILED: dqn on Corridor-v0, seed 0. ValueError: a planted fault" in output
    assert "1 of 2 runs finished, 1 failed" in output
    finished = record(tmp_path, "dqn/Corridor-v0_2")
    assert study(tmp_path, **changes) == 0
    assert record(tmp_path, "dqn/Corridor-v0_2") == finished
    again = record(tmp_path, "dqn/Corridor-v0_1")
    assert (again["state"], again["resumed_at"], len(again["evaluations"])) == ("finished", [], 4)


def test_a_folder_grows_but_never_mixes_settings(tmp_path, capsys):
    assert study(tmp_path) == 0
    before = record(tmp_path)
    assert study(tmp_path, env_kwargs={"pay": 2}) == 2
    assert "env_kwargs was unset, is {'pay': 2}" in error_line(capsys)
    assert study(tmp_path, evaluation=SMALL["evaluation"] | {"epsilon": 0.1}) == 2
    assert "evaluation.epsilon was 0.0, is 0.1" in error_line(capsys)
    assert study(tmp_path, algos="dn_ddql") == 0
    assert study(tmp_path, seeds=[7]) == 0
    cells = json.loads((tmp_path / "runs/study.json").read_text())["cells"]
    assert {cell["agent"]: cell["seeds"] for cell in cells} == {"double_dqn": [0, 7], "dn_ddql": [0]}
    assert record(tmp_path) == before


def test_settings_that_gave_no_result_may_change(tmp_path):
    assert study(tmp_path, env_wrapper=trouble(tmp_path, "SIGTERM", at=20)) == 1
    assert study(tmp_path, env_kwargs={"pay": 2}) == 0
    assert (record(tmp_path)["resumed_at"], final_scores(tmp_path)) == ([], [10] * 3)


def test_a_second_command_is_refused(tmp_path, capsys):
    with claimed(tmp_path / "runs"):
        assert study(tmp_path) == 2
    assert "Another command is working in" in error_line(capsys)


def test_other_runs_of_the_zoo_are_not_overwritten(tmp_path, capsys):
    (tmp_path / "runs/double_dqn/Corridor-v0_1").mkdir(parents=True)
    assert study(tmp_path) == 2
    assert "is no part of this study" in error_line(capsys)


def test_a_dry_run_lists_runs_seed_by_seed_and_writes_nothing(tmp_path, capsys):
    assert study(tmp_path, "--dry-run", algos=["dqn", "c51"], seeds=2) == 0
    rows = [line.split()[:3] for line in capsys.readouterr().out.splitlines()[1:-1]]
    assert rows == [[algo, "Corridor-v0", seed] for seed in "01" for algo in ("dqn", "c51")]
    assert not (tmp_path / "runs").exists()


def test_memory_follows_from_the_frames(tmp_path):
    content = {"algos": ["dqn", "dn_ddql"], "envs": "ALE/Pong-v5", "seeds": 1, "n_timesteps": 10}
    stock, ours = check_cells(make_plan(content | {"hyperparams": {"buffer_size": 10**7}}, tmp_path).cells).values()
    assert stock == pytest.approx(10**7 * 2 * 4 * 84 * 84, rel=0.05)
    assert ours == pytest.approx(10**7 * 84 * 84, rel=0.1)


def test_more_jobs_than_memory_are_refused(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(launcher, "available_memory", lambda: 10**8)
    assert study(tmp_path, "--jobs", "2", seeds=2) == 2
    assert "Lower --jobs" in error_line(capsys)


@pytest.mark.skipif(sys.platform != "linux", reason="SLURM runs on Linux")
@pytest.mark.parametrize(
    ("algo", "seconds_to_work", "state", "resumed_at"),
    [("double_dqn", 1, "finished", [127]), ("dqn", 3000, "finished", []), ("dqn", 1, "unfinished", [])],
    ids=["ours goes on at the limit", "another restarts after a preemption", "but not at the limit"],
)
@pytest.mark.slow
def test_a_job_that_submitit_warns(tmp_path, algo, seconds_to_work, state, resumed_at):
    import submitit

    from sb3_double.study.launch.slurm import Job

    plan = read_plan(write_study(tmp_path, algos=algo, env_wrapper=trouble(tmp_path, "SIGUSR2", at=127)))
    imports = Imports(plan.imports.packages, [str(OUTSIDE)])
    work = Training(plan.cells[0].runs(tmp_path / "runs")[0], Machine(imports, "cpu", 1))
    executor = submitit.LocalExecutor(tmp_path / "jobs")
    executor.update_parameters(timeout_min=60)  # so submitit itself takes every warning for a preemption
    job = executor.submit(Job(work, seconds_to_work, seconds_to_stop=60))
    job.wait()
    assert ("Requeued job" in job.stdout()) == (state == "finished")
    assert (work.run.read().state, work.run.read().resumed_at) == (state, resumed_at)


def test_no_two_runs_share_a_seed_and_every_seed_fits_32_bits(tmp_path):
    changes = {"seeds": [0, 1, 2**31 - 1], "hyperparams": SMALL["hyperparams"] | {"n_envs": 4}, "algos": "dqn"}
    assert study(tmp_path, env_wrapper={"corridor_task.NotesSeeds": {"folder": str(tmp_path)}}, **changes) == 0
    (tmp_path / f"{os.getpid()}.seeds").unlink(missing_ok=True)
    runs = [set(map(int, path.read_text().split())) for path in tmp_path.glob("*.seeds")]
    assert [len(seeds) for seeds in runs] == [4 + 2 + 2 + 2 + 3] * 3  # training, and each evaluation
    assert len(every := set.union(*runs)) == 39
    assert 0 <= min(every) <= max(every) < 2**31


def test_seeds_stay_apart_in_a_large_study():
    assert len({spread(env, seed) for seed in range(1000) for env in range(256)}) == 256_000
    evaluations = sorted(spread(seed * 20 + point) for seed in range(1000) for point in range(20))
    assert np.diff(evaluations).min() >= 10_000  # the most episodes that an evaluation may have


def test_a_missing_device_is_an_error_and_the_real_one_is_recorded(tmp_path, capsys):
    assert study(tmp_path, "--device", "cuda:99") == 2
    assert "no device cuda:99" in error_line(capsys)
    run = read_plan(write_study(tmp_path)).cells[0].runs(tmp_path)[0]
    with pytest.raises(RuntimeError, match="no device cuda:99"):  # as on a cluster's node
        RunBuilder(run, "cuda:99", []).build_model()
    assert study(tmp_path) == 0
    assert record(tmp_path)["devices"] == [str(get_device("auto"))]
