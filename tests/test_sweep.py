"""Sweeps, and agents of the user's own."""

import json
import re
import sys

import pytest
import yaml
from rl_zoo3 import ALGOS
from small_studies import OUTSIDE, SMALL, error_line, record, study
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from zoo_commands import zoo

from sb3_double.study import read_tables
from sb3_double.study.cli import main
from sb3_double.study.plan.study_file import make_plan
from sb3_double.study.run.builder import RunBuilder
from sb3_double.study.tune.space import SearchSpace, read_range, scratch_trial
from sb3_double.zoo import register
from sb3_double.zoo.yaml_input import parse_yaml

BESIDE = """
from sb3_double import DoubleDQN

class Mine(DoubleDQN):
    def __init__(self, *args, boost=1.0, **kwargs):
        self.boost = boost
        super().__init__(*args, **kwargs)

    def train(self, *args, **kwargs):
        super().train(*args, **kwargs)
        self.logger.record("train/boost", self.boost)

    def predict(self, *args, **kwargs):
        print("boost", self.boost)
        return super().predict(*args, **kwargs)

def rule(selector, evaluator, learner):
    return 0, selector[0].argmax(-1)
"""


@pytest.fixture(autouse=True)
def outside_package(monkeypatch):
    monkeypatch.syspath_prepend(OUTSIDE)


def cells(text, **rest):
    return make_plan(
        {"algos": "double_dqn", "envs": "CartPole-v1", "seeds": 1} | parse_yaml(text, "") | rest, OUTSIDE
    ).cells


def built(cell, folder):
    return RunBuilder(cell.runs(folder)[0], "cpu", []).build_model()


def test_an_own_agent_beside_the_file_is_swept_logged_and_played_from_elsewhere(tmp_path, capsys, monkeypatch):
    (tmp_path / "beside.py").write_text(BESIDE)
    algos = {"algo": "beside.Mine", "hyperparams": {"target_rule": "beside.rule"}, "sweep": {"boost": [2, 3]}}
    changes = {"algos": algos, "env_wrapper": "own_agents.Informs", "tensorboard": True}
    assert study(tmp_path, **changes) == 0
    runs, curves = read_tables(tmp_path / "runs")
    assert runs[["agent", "boost", "score"]].to_numpy().tolist() == [["beside.Mine", 2, 5], ["beside.Mine", 3, 5]]
    assert curves["timesteps"].tolist() == [50, 100, 150, 200] * 2
    learning = curves[curves["timesteps"] > 50]
    assert learning["train/boost"].equals(learning["boost"].astype(float))
    assert learning[["train/loss", "train/q_mean"]].notna().all(axis=None)
    assert (curves.groupby("boost")["seconds"].diff().dropna() > 0).all()
    assert (curves.groupby("boost")["seconds"].max().to_numpy() < runs["seconds"]).all()
    assert curves[["info/is_success", "info/at.step", "info_sum/at.step"]].drop_duplicates().to_numpy().tolist() == [
        [1, 5, 15]
    ]
    events = EventAccumulator(f"{runs['folder'][1]}/tensorboard").Reload()
    assert [(event.step, event.value) for event in events.Scalars("eval/score")] == [(n * 50, 5) for n in (1, 2, 3, 4)]
    assert {event.value for event in events.Scalars("train/boost")} == {3}

    (logs,) = tmp_path.glob("runs/variants/*boost=3*")
    options = f"--algo beside.Mine --env Corridor-v0 --no-render -n 5 -f {logs}"
    del sys.modules["beside"], ALGOS["beside.Mine"]  # as in a new process, whose import of the Zoo calls `register`
    sys.path.remove(str(tmp_path))
    monkeypatch.setattr(sys, "argv", ["enjoy", *options.split()])
    register()
    zoo("enjoy", options)
    assert "boost 3\nEpisode Reward: 5.00" in capsys.readouterr().out

    (tmp_path / "beside.py").write_text(BESIDE + "# edited")
    assert study(tmp_path, **changes) == 0
    assert "beside has been edited" in capsys.readouterr().out


def test_only_what_is_new_runs(tmp_path, capsys):
    def runs_to_do(**changes):
        assert study(tmp_path, hyperparams=SMALL["hyperparams"] | {"gamma": 0.5}, **changes) == 0
        return int(re.search(r"(\d+) of \d+ runs to do", capsys.readouterr().out)[1])

    assert runs_to_do() == 1
    first = record(tmp_path)
    assert runs_to_do(sweep={"gamma": [0.9, 0.5]}) == 1  # the run without a sweep is one of the two
    assert runs_to_do(sweep={"train_freq": 10.0, "gamma": ["5e-1", 0.7, 0.9]}) == 1
    assert runs_to_do(sweep={"gamma": [0.7, 0.9, 0.5], "train_freq": [10]}) == 0
    assert record(tmp_path) == first
    runs, _ = read_tables(tmp_path / "runs")
    ran_with = [
        json.loads((tmp_path / folder / "run.json").read_text())["arguments"]["gamma"] for folder in runs["folder"]
    ]
    assert runs["gamma"].tolist() == ran_with == [0.7, 0.9, 0.5]
    assert study(tmp_path, sweep={"gamma": [0.7], "train_freq": [10]}, env_kwargs={"pay": 2}) == 2
    assert "with other settings (env_kwargs was unset" in error_line(capsys)


def test_an_entry_adds_to_the_sweep_replaces_it_or_opts_out():
    found = cells("""
        sweep: {gamma: [0.5, 0.9]}
        algos:
          - {algo: c51, sweep: {dueling: [true, false]}}
          - {algo: rainbow, sweep: {gamma: 0.7}}
          - {algo: dqn, hyperparams: {gamma: 0.8}}
        n_timesteps: 100
    """)
    assert [(cell.agent, cell.settings["gamma"]) for cell in found] == [
        *((f"c51 (dueling={flag}, gamma={gamma})", gamma) for gamma in (0.5, 0.9) for flag in ("true", "false")),
        ("rainbow (gamma=0.7)", 0.7),
        ("dqn", 0.8),
    ]


@pytest.mark.parametrize("algo", ["double_dqn", "qrdqn"])
@pytest.mark.parametrize(
    "sweep", ["policy_kwargs.activation_fn: %s", "hyperparams: {policy_kwargs: {activation_fn: %s}}"]
)
def test_a_nested_setting_keeps_its_neighbours(tmp_path, algo, sweep):
    found = cells(f"sweep: {{{sweep % '[nn.Tanh, torch.nn.ELU]'}}}", algos=algo, envs="Acrobot-v1")
    for cell, name in zip(found, ["Tanh", "ELU"], strict=True):
        policy = built(cell, tmp_path).policy
        assert (policy.activation_fn.__name__, policy.net_arch) == (name, [256, 256] if algo == "qrdqn" else [128, 128])


def test_null_schedules_and_mappings_as_values(tmp_path):
    unset, linear = (built(cell, tmp_path) for cell in cells("sweep: {learning_rate: [null, lin_1e-3]}"))
    assert (unset.settings.is_given("learning_rate"), linear.lr_schedule(0.5)) == (False, 5e-4)
    found = cells("sweep: {n_atoms: [null, 11], policy_kwargs: [{net_arch: []}]}", algos="rainbow")
    assert [(model.n_atoms, model.policy.net_arch) for model in (built(cell, tmp_path) for cell in found)] == [
        (None, []),
        (11, []),
    ]


def test_arguments_of_the_environment_make_tasks():
    found = cells("sweep: {env_kwargs.pay: [1, 2], evaluation.epsilon: 0.5}\nenv_kwargs: {length: 3}", **SMALL)
    assert [(cell.agent, cell.task) for cell in found] == [
        ("double_dqn (evaluation.epsilon=0.5)", f"Corridor-v0 (env_kwargs.pay={pay})") for pay in (1, 2)
    ]
    assert (found[1].settings["env_kwargs"], found[1].evaluation["epsilon"]) == ({"length": 3, "pay": 2}, 0.5)


def test_any_values_get_folders_of_their_own_on_any_system():
    values = ["a", "A", "a/../..", "a:b", "a?b", "x" * 300, "x" * 301, "", "\n", "aux", 1, True, [1], {"b": 1, "a": 2}]
    folders = [cell.folder.lower() for cell in cells("{}", sweep={"own": values}, algos="own_agents.Deep")]
    assert len(set(folders)) == len(values)
    assert all(re.fullmatch(r"variants/[\w.@=+-]{1,90}\w/own_agents.deep/cartpole-v1", folder) for folder in folders)


def test_a_subclass_starts_from_its_parents_settings_and_keeps_its_own_preset(tmp_path):
    parent, child, stock, dqn = cells("algos: [dn_ddql, own_agents.Deep, own_agents.Stock, dqn]\nn_timesteps: 9")
    assert stock.settings == dqn.settings
    assert child.settings | {"n_steps": parent.settings["n_steps"]} == parent.settings
    assert built(child, tmp_path).n_steps == 2
    (swept,) = cells("algos: own_agents.Deep\nsweep: {optimizer_kwargs.eps: 0.1}")
    assert swept.settings["optimizer_kwargs"] == {"amsgrad": True, "eps": 0.1}


def test_a_search_reaches_own_keywords_and_nested_settings():
    (base,) = cells("algos: own_agents.Deep")
    ranges = {name: read_range(name, "0..1") for name in ("own", "optimizer_kwargs.eps")}
    space = SearchSpace(base, {}, ranges)
    space.check_names()
    settings = space.cell(scratch_trial()).settings
    assert 0 < settings["own"] < 1
    assert 0 < settings["optimizer_kwargs"].pop("eps") < 1
    assert settings["optimizer_kwargs"] == {"amsgrad": True}


def test_an_own_agent_is_tuned_and_the_zoo_trains_it_with_the_result(tmp_path):
    task = "--algo own_agents.Deep --env Corridor-v0 --gym-packages corridor_task"
    options = "-n 40 --trials 1 --seeds 1 --confirm-seeds 1 --evaluation episodes=1 final_episodes=1 --set own=7"
    assert main(["tune", *task.split(), *options.split(), "--out", str(tmp_path)]) == 0
    zoo("train", f"{task} -conf {tmp_path / 'tuned.yml'} -f {tmp_path} --eval-freq -1")
    assert sys.modules["own_agents"].Deep.load(tmp_path / "own_agents.Deep/Corridor-v0_1/Corridor-v0.zip").own == 7


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sweep: {learning_rat: [1, 2]}", "Did you mean 'learning_rate'?"),
        ("sweep: {dueling: [true, false]}\nalgos: [c51, dqn]", "dqn (dueling=true) on Corridor-v0: Unknown setting"),
        ("sweep: {gamma: [0.5, 1.5]}", "gamma must be less than or equal to 1"),
        ("sweep: {env_kwargs: {lenght: [1, 2]}}", "lenght"),
        ("sweep: {policy_kwargs.activation_fn: nn.Tan}", "cannot be imported"),
        ("sweep: {gamma: []}", "The sweep of gamma has no values"),
        ("sweep: [gamma]", "sweep must consist of"),
        ("sweep: {learning_rate: [0.001, '1e-3']}", "same settings, those of double_dqn (learning_rate=0.001)"),
        ("sweep: {learning_rate: [lin_0.001, lin_1e-3]}", "those of double_dqn (learning_rate=lin_0.001)"),
        ("sweep: {env_kwargs.pay: [1], env_kwargs: {pay: [2]}}", "env_kwargs.pay is in sweep twice"),
        ("sweep: {env_kwargs: [{}, null]}", "lead to the same settings"),
        ("sweep: {n_timesteps.x: 1}", "n_timesteps is no plain mapping"),
        ("sweep: {tau: [1]}\nalgos: {algo: c51, hyperparams: {tau: 0.5}}", "The sweep of tau has no effect"),
        (f"sweep: { {f'k{n}': list(range(10)) for n in range(9)} }", "1,000,000,000 combinations"),
        (f"sweep: {{n_steps: {list(range(1000))}}}\nseeds: 101", "101,000 runs"),
        ("algos: own_agents.Depp", "Did you mean 'own_agents.Deep'?"),
        ("algos: own_agent.Deep", "Did you mean 'own_agents'?"),
        ("algos: own_agents.Informs", "is no subclass of an agent"),
        ("algos: own_agents.Demanding", "Give the keyword needed of own_agents.Demanding a default"),
        ("algos: Deep", "Name your own as module.Class"),
        ("algos: own_agents.Deep\nsweep: {onw: [1, 2]}", "Did you mean 'own'?"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_is_one_line_before_any_run(tmp_path, capsys, text, message):
    assert study(tmp_path, **yaml.safe_load(text)) == 2
    assert message in error_line(capsys)
    assert not (tmp_path / "runs").exists()
