"""The agents under RL Zoo's own commands."""

import inspect
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import optuna
import pytest
import yaml
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3 import DQN
from tasks import assert_same_weights
from zoo_commands import manager, saved_block, zoo

from sb3_double import DNDDQL, DoubleDQN
from sb3_double.presets import AGENTS
from sb3_double.study.run.builder import RunBuilder
from sb3_double.zoo.blocks import HYPERPARAMS, read_blocks
from sb3_double.zoo.manager import Manager
from sb3_double.zoo.search import sample

HOOK = str(Path(__file__).parents[1] / "startup/_sb3_double_hook.py")
SHORT = "-n 300 --seed 0 --eval-freq -1 --verbose 0 --hyperparams learning_starts:100"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_fresh_interpreter_needs_no_registration_and_pays_for_none(tmp_path):
    code = "import sys; assert 'sb3_double' not in sys.modules; import rl_zoo3; print(*rl_zoo3.ALGOS)"
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert {*AGENTS, "dqn", "ppo"} <= set(result.stdout.split())


@pytest.mark.parametrize("algo", AGENTS)
@pytest.mark.parametrize(
    "env",
    [
        "CartPole-v1",
        "Acrobot-v1",
        "MountainCar-v0",
        "LunarLander-v3",
        "MinAtar/Seaquest-v1",
        "ALE/Pong-v5",
        "FrozenLake-v1",
    ],
)
@pytest.mark.slow
def test_every_shipped_block_trains(tmp_path, algo, env):
    small = {"learning_starts": 8, "buffer_size": 100, "batch_size": 2}
    model, _ = manager(tmp_path, algo, env, hyperparams=small).setup_experiment()
    before = model.q_net.parameters_to_vector()
    assert type(model) is AGENTS[algo]
    steps = 4 * model.n_envs * max(model.train_freq.frequency, 4)  # a falling rate is 0 at the last update
    assert (model.learn(steps).q_net.parameters_to_vector() != before).any()


def test_train_and_enjoy(capsys):
    zoo("train", f"--algo dn_ddql --env CartPole-v1 {SHORT}")
    zoo("enjoy", "--algo dn_ddql --env CartPole-v1 -f logs --no-render -n 600")
    assert "Mean reward" in capsys.readouterr().out


def test_the_zoos_own_algorithms_are_untouched(tmp_path):
    stock = manager(tmp_path, "dqn", "CartPole-v1")
    assert type(stock) is ExperimentManager
    assert type(stock.setup_experiment()[0]) is DQN


@pytest.mark.parametrize(("env", "stickiness"), [("PongNoFrameskip-v4", 0.0), ("ALE/Pong-v5", 0.25)])
def test_an_atari_step_is_four_frames_and_the_protocol_is_recorded(tmp_path, env, stickiness):
    experiment = manager(tmp_path, "dh_ddql", env, eval_freq=1_000, hyperparams={"buffer_size": 100})
    model, _ = experiment.setup_experiment()
    for each in (model.env, experiment.callbacks[0].eval_env):
        each.reset()
        (ale,) = each.get_attr("ale")
        first = ale.getFrameNumber()
        for _ in range(10):
            each.step(np.zeros(1, int))
        assert ale.getFrameNumber() - first == 40
        assert ale.getFloat("repeat_action_probability") == stickiness
    block = saved_block(next(tmp_path.glob("dh_ddql/*_1")))
    assert block["env_kwargs"] == {
        "frameskip": 1,
        "repeat_action_probability": stickiness,
        "full_action_space": True,
        "max_num_frames_per_episode": 108_000,
    }
    assert {"noop_max", "terminal_on_life_loss"} <= block["env_wrapper"][0]["sb3_double.atari.AtariWrapper"].keys()


def test_skipping_frames_twice_is_refused(tmp_path):
    with pytest.raises(ValueError, match="already skips"):
        manager(tmp_path, "dh_ddql", "ALE/Pong-v5", env_kwargs={"frameskip": 4}).setup_experiment()


def test_runs_that_start_together_get_their_own_folders(tmp_path):
    runs = [manager(tmp_path, "double_dqn", "CartPole-v1") for _ in range(2)]
    for run in runs:
        run.setup_experiment()
    assert runs[0].save_path != runs[1].save_path


def test_continuing_restarts_neither_epsilon_nor_the_count():
    zoo("train", f"--algo double_dqn --env CartPole-v1 {SHORT}")
    zoo("train", f"--algo double_dqn --env CartPole-v1 -i logs/double_dqn/CartPole-v1_1/CartPole-v1.zip {SHORT} -n 8")
    model = DoubleDQN.load("logs/double_dqn/CartPole-v1_2/CartPole-v1.zip")
    assert (model.num_timesteps, model.exploration_rate) == (308, 0.05)


def test_a_checkpoint_finishes_its_run(tmp_path):
    callbacks = ["sb3_double.ResumeCallback", {"tasks.StopAt": {"step": 150}}]
    block = {"n_timesteps": 400, "learning_starts": 100, "callback": callbacks}
    (tmp_path / "conf.yml").write_text(yaml.safe_dump({"default": block}))
    command = "--algo dn_ddql --env CartPole-v1 --eval-freq -1"
    zoo("train", f"{command} -conf conf.yml --seed 0 --hyperparams n_steps:2")
    for run in (1, 2):  # the second finds nothing left to do
        zoo("train", f"{command} -i logs/dn_ddql/CartPole-v1_{run}/checkpoint.zip")
    model = DNDDQL.load_checkpoint("logs/dn_ddql/CartPole-v1_3/checkpoint.zip", "CartPole-v1")
    assert (model.num_timesteps, model.replay_buffer.size(), model.n_steps, model.seed) == (400, 400, 2, 0)
    assert saved_block(tmp_path / "logs/dn_ddql/CartPole-v1_3") == saved_block(tmp_path / "logs/dn_ddql/CartPole-v1_1")


@pytest.mark.parametrize("algo", AGENTS)
def test_a_search_space_gives_arguments_of_the_agent(algo):
    parameters = sample(AGENTS[algo], optuna.create_study(sampler=optuna.samplers.RandomSampler(0)).ask(), 0, 1, {})
    model = AGENTS[algo]("MlpPolicy", "CartPole-v1", **parameters)
    assert (model.gamma, model.n_steps) == (parameters["gamma"], parameters["n_steps"])


@pytest.mark.parametrize("env", ["MountainCar-v0", "Acrobot-v1"])  # bursts of 50 updates; 8 environments
def test_a_trial_updates_once_per_train_freq_steps_whatever_the_block(monkeypatch, env):
    models, learn = [], DNDDQL.learn
    monkeypatch.setattr(DNDDQL, "learn", lambda model, *args, **kw: models.append(model) or learn(model, *args, **kw))
    zoo("train", f"--algo dn_ddql --env {env} -optimize --n-trials 1 --no-optim-plots -n 64 --eval-episodes 1")
    (model,) = models
    assert model.gradient_steps == model.n_envs


def test_the_best_trial_trains_again_as_printed_and_by_its_number(tmp_path, capsys):
    storage = "--storage sqlite:///search.db --study-name search"
    zoo("train", f"--algo dn_ddql --env CartPole-v1 -optimize --n-trials 1 --no-optim-plots {storage} {SHORT}")
    printed = capsys.readouterr().out.partition("Params:")[2].partition("User Attributes")[0].partition("Writing")[0]
    assert not list(tmp_path.glob("logs/dn_ddql/CartPole-v1_*")), "enjoy would pick a folder with no model"

    pairs = " ".join(line.replace(" ", "") for line in printed.splitlines())
    zoo("train", f"--algo dn_ddql --env CartPole-v1 {SHORT} {pairs}")
    zoo("train", f"--algo dn_ddql --env CartPole-v1 --trial-id 0 {storage} {SHORT}")
    as_printed, by_number = (DNDDQL.load(f"logs/dn_ddql/CartPole-v1_{run}/CartPole-v1") for run in (1, 2))
    assert as_printed.target_update_interval == yaml.safe_load(printed)["target_update_interval"]
    assert_same_weights(as_printed, by_number)


def test_a_bug_in_a_trial_is_no_pruning(monkeypatch):
    def fail(*args, **kwargs):
        raise ValueError("a bug")

    monkeypatch.setattr(DNDDQL, "train", fail)
    with pytest.raises(ValueError, match="a bug"):
        zoo("train", f"--algo dn_ddql --env CartPole-v1 -optimize --n-trials 1 {SHORT}")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_type_it(tmp_path, encoding):
    text = (
        "CartPole-v1:\r\n  n_timesteps: 1e3\r\n  buffer_size: 1e5\r\n  learning_rate: 1e-3\r\n  optimizer: RMSprop\r\n"
    )
    (tmp_path / "conf.yml").write_bytes(f"{text}  optimizer_kwargs: {{eps: 1e-4}}\r\n".encode(encoding))
    experiment = manager(tmp_path, "double_dqn", "CartPole-v1", config=str(tmp_path / "conf.yml"))
    model, _ = experiment.setup_experiment()
    group = model.policy.optimizer.param_groups[0]
    assert (experiment.n_timesteps, model.buffer_size, group["lr"], group["eps"]) == (1_000, 100_000, 1e-3, 1e-4)


def test_every_agent_has_a_file():
    assert {path.stem for path in HYPERPARAMS.glob("*.yml")} == set(AGENTS)
    assert set(runpy.run_path(HOOK)["AGENTS"]) == set(AGENTS)


def test_a_conf_is_read_like_a_study_file(tmp_path):
    (tmp_path / "c.yml").write_text("default: {policy: MlpPolicy, batch_size: 064, env_kwargs: {a: 1e-2, b: yes}}")
    block = manager(tmp_path, "c51", "CartPole-v1", config=str(tmp_path / "c.yml")).block()
    assert (block["batch_size"], block["env_kwargs"]) == (64, {"a": 0.01, "b": True})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("default: {}\nCartpole-v1: {}", "'Cartpole-v1', which is no registered task. Did you mean 'CartPole-v1'"),
        ("extends: c51\nCartPole: {}", "'CartPole', which is no registered task"),
        ("extends: c51\ndefaults: {}", "'defaults', which is no registered task"),
        ("CartPole-v1:\ngamma: 0.5", "must consist of indented"),
        ("CartPole-v0: {}", "no block named CartPole-v1 or default"),
        ("extends: rainbo", "Did you mean 'rainbow'"),
        ("default: {gamma: 1, gamma: 0}", "line 1: found duplicate key"),
        ("", "must consist of blocks"),
    ],
)
def test_a_mistake_in_a_conf_is_named(tmp_path, text, message):
    (tmp_path / "c.yml").write_text(text)
    with pytest.raises(ValueError, match=message):
        manager(tmp_path, "c51", "CartPole-v1", config=str(tmp_path / "c.yml")).block()


@pytest.mark.parametrize("algo", AGENTS)
def test_one_file_can_be_copied_and_edited(tmp_path, algo):
    copy = shutil.copy(HYPERPARAMS / f"{algo}.yml", tmp_path / "mine.yml")
    assert read_blocks(str(copy)) == read_blocks(str(HYPERPARAMS / f"{algo}.yml"))
    copy.write_text(f"extends: {algo}\natari: {{gamma: 0.5, batch_size: null, env_kwargs: {{mode: 1}}}}")
    expected = read_blocks(str(HYPERPARAMS / f"{algo}.yml"))
    expected["atari"].pop("batch_size", None)
    expected["atari"]["gamma"], expected["atari"]["env_kwargs"]["mode"] = 0.5, 1
    assert read_blocks(str(copy)) == expected


def test_a_fault_of_ours_costs_only_our_agents(tmp_path):
    code = f"""
import runpy, sys, pytest
from argparse import Namespace
sys.meta_path[:] = [finder for finder in sys.meta_path if type(finder).__name__ != "_ZooFinder"]
runpy.run_path({HOOK!r})["install"]()
sys.meta_path.insert(1, type("LegacyFinder", (), {{"find_module": lambda *args: None}})())
sys.modules["sb3_double.presets"] = None
from rl_zoo3 import ALGOS
from rl_zoo3.exp_manager import ExperimentManager
ExperimentManager(Namespace(), "dqn", "CartPole-v1", "logs").setup_experiment()
for ask in (lambda: ExperimentManager(Namespace(), "c51", "CartPole-v1", "logs"), lambda: ALGOS["c51"].load("x")):
    with pytest.raises(ImportError, match="sb3_double.presets"):
        ask()
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, capture_output=True)


@pytest.mark.parametrize(
    "name",
    [
        *("read_hyperparameters", "create_log_folder", "setup_experiment", "learn", "objective"),
        *("_load_pretrained_agent", "_create_sampler", "hyperparameters_optimization"),
        *("_preprocess_hyperparams", "_save_config", "create_envs"),
    ],
)
def test_the_zoo_still_has_the_methods_that_we_override(name):
    overrides = [vars(ours)[name] for ours in (Manager, RunBuilder) if name in vars(ours)]
    (arguments,) = {tuple(inspect.signature(method).parameters) for method in overrides}
    assert tuple(inspect.signature(getattr(ExperimentManager, name)).parameters) == arguments
