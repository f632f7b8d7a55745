import shutil
import sys

import optuna
import pytest
import yaml
from optuna.trial import TrialState
from rl_zoo3.train import train
from small_studies import OUTSIDE, error_line, record, study, trouble

from sb3_double import DoubleDQN
from sb3_double.study.cli import main
from sb3_double.study.plan.study_file import make_plan
from sb3_double.study.tune.space import SearchSpace, read_range, scratch_trial
from sb3_double.study.tune.trials import STORAGE, STUDY_NAME, Searching, open_storage

SMALL = "--algo double_dqn --env Corridor-v0 --gym-packages corridor_task -n 100 --seeds 2 --confirm 1"
QUICK = "--confirm-seeds 1 --evaluation episodes=1 final_episodes=1 --set learning_starts=80"


@pytest.fixture(autouse=True)
def outside_package(monkeypatch):
    monkeypatch.syspath_prepend(OUTSIDE)


def tune(folder, *options):
    return main(["tune", *SMALL.split(), *QUICK.split(), "--out", str(folder / "search"), *options])


def trials(folder):
    return optuna.load_study(study_name=STUDY_NAME, storage=open_storage(folder / "search")).trials


@pytest.mark.slow
def test_the_best_trial_is_confirmed_and_trains_through_the_zoo_and_a_study(tmp_path, monkeypatch):
    # The score is five times the pay, whatever the agent does. The shipped settings leave it at 1.
    pays = "env_kwargs=[{pay: 0}, {pay: 3}]"
    wrapper = "{corridor_task.Always: {action: 1}}"
    options = "--trials", "12", "--search", pays, "batch_size=4..8", "--set", "gamma=0.5", "--env-wrapper", wrapper
    assert tune(tmp_path, *options, "--jobs", "2") == 0
    found = trials(tmp_path)
    assert len(found) == len({trial.params["learning_rate"] for trial in found}) == 12
    for trial in found:
        pay = trial.user_attrs["settings"]["env_kwargs"]["pay"]
        assert trial.intermediate_values == dict.fromkeys([1] if trial.state == TrialState.PRUNED else [1, 2], 5 * pay)
        assert pay == 0 or trial.state == TrialState.COMPLETE
        assert 4 <= trial.params["batch_size"] <= 8
        assert "gamma" not in trial.params
    for plot in ("history", "importance"):
        assert (tmp_path / f"search/{plot}.png").read_bytes().startswith(b"\x89PNG")

    conf = tmp_path / "search/tuned.yml"
    block = yaml.safe_load(conf.read_text())["Corridor-v0"]
    assert "shipped: 5.00" in conf.read_text()
    assert (block["env_kwargs"], block["gamma"]) == ({"pay": 3}, 0.5)
    zoo = "train --algo double_dqn --env Corridor-v0 --gym-packages corridor_task"
    monkeypatch.setattr(sys, "argv", [*zoo.split(), "-conf", str(conf), "-f", str(tmp_path / "logs")])
    train()
    model = DoubleDQN.load(tmp_path / "logs/double_dqn/Corridor-v0_1/Corridor-v0.zip")
    assert (model.gamma, model.lr_schedule(1)) == (0.5, block["learning_rate"])
    assert study(tmp_path, conf=str(conf), env_wrapper=yaml.safe_load(wrapper)) == 0
    assert record(tmp_path)["evaluations"][-1]["scores"] == [15] * 3


def test_a_trial_below_the_median_stops_after_one_seed(tmp_path):
    options = "--search", "env_kwargs=[{pay: 0}, {pay: 3}]"
    tune(tmp_path, *options, "--trials", "1")
    stored = optuna.load_study(study_name=STUDY_NAME, storage=open_storage(tmp_path / "search"))
    first = stored.trials[0]
    unbeatable = {"value": 99, "intermediate_values": {1: 99, 2: 99}, "user_attrs": first.user_attrs}
    stored.add_trials([optuna.create_trial(params=first.params, distributions=first.distributions, **unbeatable)] * 5)
    assert tune(tmp_path, *options, "--trials", "7") == 0
    last = trials(tmp_path)[-1]
    assert (last.state, list(last.intermediate_values)) == (TrialState.PRUNED, [1])
    # A search's score alone does not win: these trials score 99 there, and what they earn on fresh seeds.
    assert "99" not in (tmp_path / "search/tuned.yml").read_text().partition("Chosen")[0]


@pytest.mark.parametrize(
    ("order", "codes", "states"),
    [
        ("ValueError", [1], ["FAIL", "COMPLETE", "COMPLETE"]),
        ("FloatingPointError", [0], ["PRUNED", "COMPLETE"]),
        ("SIGKILL", [1, 0], ["COMPLETE", "COMPLETE"]),
        ("ENOSPC", [1, 0], ["COMPLETE", "COMPLETE"]),
    ],
)
def test_a_bug_fails_a_divergence_is_pruned_and_a_kill_loses_no_trial(tmp_path, order, codes, states):
    wrapper = yaml.safe_dump(trouble(tmp_path, order, at=90))
    assert [tune(tmp_path, "--trials", "2", "--env-wrapper", wrapper) for _ in codes] == codes
    assert [trial.state.name for trial in trials(tmp_path)] == states
    assert "Chosen: shipped" in (tmp_path / "search/tuned.yml").read_text()  # every score is the same


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "gama=0.9"], "Did you mean 'gamma'?"),
        (["--set", "gamma"], "needs KEY=VALUE"),
        (["--search", "gamma=0.9"], "needs LOW..HIGH"),
        (["--search", "gamma=0.9..1.5"], "gamma must be less than or equal to 1"),
        (["--search", "gamma=[0.9]", "--set", "gamma=0.9"], "both --set and --search"),
        (["--trials", "0"], "--trials must be"),
    ],
)
def test_a_mistake_is_one_line_before_any_trial(tmp_path, capsys, options, message):
    assert tune(tmp_path, *options) == 2
    assert message in error_line(capsys)
    assert not (tmp_path / "search").exists()


def test_a_changed_search_is_refused(tmp_path, capsys):
    wrapper = "--env-wrapper", yaml.safe_dump(trouble(tmp_path, "SIGKILL", at=10))
    assert tune(tmp_path, *wrapper) == 1
    assert tune(tmp_path, *wrapper, "--search", "gamma=0.5..0.6") == 2
    assert "holds a search with other settings (--search was {}" in error_line(capsys)


def sampled(algo, fixed=None, **ranges):
    (base,) = make_plan({"algos": algo, "envs": "CartPole-v1", "seeds": 1}, OUTSIDE).cells
    space = SearchSpace(base, fixed or {}, {name: read_range(name, text) for name, text in ranges.items()})
    return space.cell(scratch_trial()).settings


def test_the_schedule_and_the_horizon_follow_the_user():
    linear = sampled("dn_ddql", {"lr_schedule": "linear", "exploration_steps": 9}, learning_rate="1e-3..2e-3")
    assert 1e-3 <= float(linear["learning_rate"].removeprefix("lin_")) <= 2e-3
    assert (linear["exploration_steps"], "exploration_fraction" in linear) == (9, False)
    assert isinstance(sampled("dn_ddql", {"lr_schedule": "constant"})["learning_rate"], float)


def test_stock_spaces_give_plain_yaml():
    settings = sampled("ppo", {"activation_fn": "relu"}, batch_size_pow="[5]")
    assert settings["batch_size"] == 32
    assert "activation_fn=nn.ReLU" in yaml.safe_load(yaml.safe_dump(settings))["policy_kwargs"]


@pytest.mark.parametrize(("means", "is_pruned"), [([110, 55], True), ([55, 110], False), ([100], False)])
def test_the_mean_so_far_decides_on_pruning(tmp_path, means, is_pruned):
    stored = optuna.create_study(storage=open_storage(tmp_path), study_name=STUDY_NAME, direction="maximize")
    stored.add_trials(optuna.create_trial(value=v, intermediate_values={1: v, 2: v}) for v in (0, 90, 100, 900, 900))
    trial, lock = Searching(None, tmp_path, 10, None, 0)._claim(open_storage(tmp_path))
    lock.release()
    for n_seeds, mean in enumerate(means, 1):
        trial.report(mean, n_seeds)
    assert trial.should_prune() == is_pruned


def test_a_journal_that_was_cut_anywhere_goes_on(tmp_path):
    def opened():
        return optuna.create_study(storage=open_storage(tmp_path), study_name=STUDY_NAME, load_if_exists=True)

    opened().optimize(lambda trial: trial.suggest_int("x", 1, 1), n_trials=2)
    whole = (tmp_path / STORAGE).read_bytes()
    for size in [*range(1, len(whole), 37), len(whole) - 1]:
        (tmp_path / STORAGE).write_bytes(whole[:size])
        opened().optimize(lambda trial: 7, n_trials=1)
        values = [trial.value for trial in opened().get_trials(states=[TrialState.COMPLETE])]
        assert values == [1] * whole[:size].rpartition(b"\n")[0].count(b'"values":[1') + [7]


def test_a_full_disk_rules_out_no_candidate(tmp_path):
    wrapper = "--env-wrapper", yaml.safe_dump(trouble(tmp_path, "ENOSPC", at=90))
    (tmp_path / "fuse").unlink()
    assert tune(tmp_path, "--trials", "1", *wrapper) == 0
    shutil.rmtree(tmp_path / "search/confirmation")
    tuned = (tmp_path / "search/tuned.yml").read_text()
    trouble(tmp_path, "ENOSPC", at=90)
    assert tune(tmp_path, "--trials", "1", *wrapper) == 1
    assert (tmp_path / "search/tuned.yml").read_text() == tuned


def test_a_search_of_an_earlier_release_stays_finished_and_takes_no_new_runs(tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr("sb3_double.study.plan.study_file.EDITION", 1)
        assert tune(tmp_path, "--trials", "1") == 0
    assert tune(tmp_path, "--trials", "1") == 0
    assert "0 of 2 runs to do" in capsys.readouterr().out
    assert tune(tmp_path, "--trials", "2") == 2
    assert "new trials would not compare" in error_line(capsys)
    assert tune(tmp_path, "--trials", "1", "--confirm-seeds", "2") == 2
    assert "New runs would not compare" in error_line(capsys)
