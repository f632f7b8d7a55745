"""Only runs with equal settings are pooled, and all of those are."""

import json
import shutil
from collections import defaultdict
from pathlib import Path

import pytest
import yaml
from small_studies import OUTSIDE, SMALL, error_line, record, study, trouble
from zoo_commands import zoo

from sb3_double.study.cli import main
from sb3_double.study.report.analysis import analyse
from sb3_double.study.report.results import read_results

TRAIN = "--algo double_dqn --eval-freq 20 --eval-episodes 1"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(OUTSIDE)


def finished(folder):
    seeds = defaultdict(list)
    for result in read_results([Path(folder)]):
        if result.state == "finished":
            seeds[result.agent].append(int(result.seed))
    return {agent: sorted(found) for agent, found in seeds.items()}


def test_a_variant_has_one_name_on_all_tasks():
    # The shipped rates of the two tasks differ, and the variants come in another order.
    for env, runs in ("CartPole-v1", [(0, ""), (1, "1e-4")]), ("CartPole-v0", [(3, "1e-4"), (2, "")]):
        for seed, rate in runs:
            zoo(
                "train", f"{TRAIN} --env {env} -n 40 --seed {seed}" + (f" -params learning_rate:{rate}" if rate else "")
            )
    assert sorted(finished("logs").values()) == [[0, 2], [1, 3]]


def test_the_way_of_saying_a_setting_does_not_matter():
    ways = ("-n 40", "-params n_timesteps:40", "-n 40 -params gamma:0.99 dueling:False", "-n 40 -params gamma:0.5")
    for seed, way in enumerate(ways):
        zoo("train", f"{TRAIN} --env CartPole-v0 --seed {seed} {way}")
    assert finished("logs") == {"double_dqn": [0, 1, 2], "double_dqn (settings 2)": [3]}


def test_classes_in_a_python_file_are_settings_too():
    for seed, name in enumerate(("ReLU", "Tanh", "ReLU")):
        block = f"dict(n_timesteps=40, policy_kwargs=dict(activation_fn=nn.{name}))"
        Path("conf.py").write_text(f"from torch import nn\nhyperparams = dict(default={block})")
        zoo("train", f"{TRAIN} --env CartPole-v0 -conf conf.py --seed {seed}")
    assert sorted(finished("logs").values()) == [[0, 2], [1]]


def test_resumed_runs_join_whole_ones_and_longer_ones_stay_apart(tmp_path):
    block = {"n_timesteps": 100, "callback": "sb3_double.ResumeCallback", "env_wrapper": [trouble(tmp_path, "", 30)]}
    Path("conf.yml").write_text(yaml.safe_dump({"default": block}))
    command = f"{TRAIN} --env CartPole-v0 --gym-packages corridor_task"
    trouble(tmp_path, "SIGINT", 30)
    for seed in (0, 1):
        zoo("train", f"{command} -conf conf.yml --seed {seed}")
    assert finished("logs") == {"double_dqn": [1]}
    zoo("train", f"{command} -i logs/double_dqn/CartPole-v0_1/checkpoint.zip")
    for seed, run in (0, 3), (1, 2):
        zoo("train", f"{command} -i logs/double_dqn/CartPole-v0_{run}/CartPole-v0.zip -n 20 --seed {seed}")
    assert finished("logs") == {"double_dqn": [0, 1], "double_dqn (settings 2)": [0, 1]}


@pytest.mark.parametrize("edition", [1, 2])
def test_zoo_runs_of_an_earlier_release_stay_apart(edition, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sb3_double.zoo.manager.EDITION", edition)
        zoo("train", f"{TRAIN} --env CartPole-v0 -n 40 --seed 0")
    for seed, env in (1, "CartPole-v0"), (2, "CartPole-v1"):
        zoo("train", f"{TRAIN} --env {env} -n 40 --seed {seed}")
    assert finished("logs") == {"double_dqn": [0], "double_dqn (new defaults)": [1, 2]}


def test_shared_environment_seeds_are_pointed_out():
    for seed in (0, 1):
        zoo("train", f"{TRAIN} --algo dqn --env CartPole-v1 -n 40 --seed {seed} -params n_envs:2 train_freq:4")
    assert "share environment seeds" in " ".join(analyse([Path("logs")]).caveats())


def test_new_seeds_in_a_folder_of_format_1_stay_apart():
    root = Path(shutil.copytree(Path(__file__).parent / "study_format_1", "runs"))
    stored, content = (root / "study.json").read_bytes(), yaml.safe_load((root / "study.yml").read_text())
    assert main(["study", "runs/study.yml"]) == 0
    assert (root / "study.json").read_bytes() == stored
    (root / "study.yml").write_text(yaml.safe_dump(content | {"seeds": 2}))
    for _ in range(2):
        assert main(["study", "runs/study.yml"]) == 0
        assert finished(root) == {"double_dqn": [0], "double_dqn (new defaults)": [1]}
    assert json.loads((root / "study.json").read_text())["format"] == 2


def test_an_interrupted_study_outlives_a_change_of_the_shipped_settings(tmp_path, monkeypatch, capsys):
    changes = {"env_wrapper": trouble(tmp_path, "SIGTERM", at=127)}
    shipped = tmp_path / "shipped"
    shipped.mkdir()
    (shipped / "double_dqn.yml").write_text("default: {n_timesteps: 1, gamma: 0.5}")
    with monkeypatch.context() as patch:
        patch.setattr("sb3_double.study.plan.study_file.EDITION", 2)
        patch.setattr("sb3_double.zoo.manager.HYPERPARAMS", shipped)
        assert study(tmp_path, **changes) == 1
    assert study(tmp_path, hyperparams=SMALL["hyperparams"] | {"gamma": 0.7}, **changes) == 2
    assert "gamma was 0.5, is 0.7" in error_line(capsys)
    assert study(tmp_path, seeds=2, **changes) == 0
    old, new = record(tmp_path), record(tmp_path, "double_dqn/Corridor-v0_2")
    assert (old["resumed_at"], old["arguments"]["gamma"], new["arguments"]["gamma"]) == ([127], 0.5, 0.99)
    assert finished("runs") == {"double_dqn": [0], "double_dqn (new defaults)": [1]}
