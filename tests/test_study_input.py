import pytest
from small_studies import OUTSIDE, error_line, study

from sb3_double.study.cli import main
from sb3_double.study.plan.study_file import make_plan, read_plan
from sb3_double.zoo.yaml_input import parse_yaml

PLAIN = "algos: [dqn]\nenvs: [CartPole-v1]\nseeds: 10\nn_timesteps: 100000\nhyperparams:\n  buffer_size: 100000\n"


@pytest.fixture(autouse=True)
def outside_package(monkeypatch):
    monkeypatch.syspath_prepend(OUTSIDE)


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.replace("\n", "\r\n").encode(),
        *(PLAIN.replace("100000", number).encode() for number in ("1e5", "100_000", "1.0E+5", "!!float 1e5")),
        PLAIN.replace("100000", "'100000'").encode(),
        PLAIN.replace("[", "").replace("]", "").encode(),
        PLAIN.replace("seeds: 10", "seeds: 010").encode(),
    ],
)
def test_a_file_reads_the_same_however_it_is_typed(tmp_path, content):
    (tmp_path / "typed.yml").write_bytes(content)
    (tmp_path / "plain.yml").write_text(PLAIN)
    (typed,), (plain,) = (read_plan(tmp_path / name).cells for name in ("typed.yml", "plain.yml"))
    assert (typed.fingerprint, typed.seeds) == (plain.fingerprint, list(range(10)))
    assert repr(typed.settings["buffer_size"]) == "100000"


def test_numbers_and_text():
    assert parse_yaml("[1e-3, '1e5', 1:30, 0x10, lin_1e-3, 1.0]", "") == [0.001, "1e5", "1:30", 16, "lin_1e-3", 1.0]
    assert parse_yaml("[yes, No, on, 'yes', y, 064]", "") == [True, False, True, "yes", "y", 64]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"algos": "dn_dqql"}, "Unknown agent 'dn_dqql'. Did you mean 'dn_ddql'?"),
        ({"envs": "cartpole-v1"}, "Did you mean 'CartPole-v1'?"),
        ({"seed": 3}, "Unknown key 'seed'. Did you mean 'seeds'?"),
        ({"hyperparams": {"gama": 0.9}}, "Did you mean 'gamma'?"),
        ({"algos": "dqn", "hyperparams": {"gama": 0.9}}, "Did you mean 'gamma'?"),
        ({"evaluation": {"epsilom": 0}}, "Did you mean 'epsilon'?"),
        ({"evaluation": {"epsilon": 5}}, "epsilon must be less than or equal to 1"),
        ({"hyperparams": {"gamma": 1.5}}, "gamma must be less than or equal to 1"),
        ({"hyperparams": {"evaluation_eps": 0.1}}, "has no effect"),
        ({"env_kwargs": {"lenght": 3}}, "lenght"),
        ({"env_wrapper": "corridor_task.Never"}, "Never"),
        ({"gym_packages": "corridor"}, "'corridor' cannot be imported"),
        ({"conf": "absent.yml"}, "absent.yml"),
        ({"algos": "sac", "hyperparams": {}}, "only supports"),
        ({"algos": []}, "'algos' is missing or empty"),
        ({"algos": ["c51", "c51"]}, "'c51' is in algos twice"),
        ({"algos": [{"mine": {"algo": "c51"}}]}, "Write 'mine' in algos as"),
        ({"algos": [{"name": name, "algo": "c51"} for name in ("a b", "A/b")]}, "the same folder"),
        ({"hyperparams": {"learning_rate": "2.5e\N{MINUS SIGN}4"}}, "learning_rate must be a number"),
        ({"hyperparams": {"learning_rate": "cos_1e-3"}}, "learning_rate must be"),
        ({"hyperparams": {"learning_rate": "lin_1e"}}, "learning_rate cannot be 'lin_1e'"),
        ({"hyperparams": {"normalize": "ture"}}, "normalize cannot be 'ture'"),
        ({"hyperparams": {"policy_kwargs": "dict(net_arch=[8]"}}, "policy_kwargs cannot be"),
        ({"env_wrapper": "TimeLimit"}, "env_wrapper cannot be ['TimeLimit']"),
        ({"algos": "dqn", "hyperparams": {"gamma": "O.9"}}, "gamma must be a number or a flag, not the text 'O.9'"),
        ({"seeds": 0}, "seeds must be"),
        ({"seeds": [1, 1]}, "The seed 1 is listed twice"),
        ({"seeds": 10**9}, "1,000,000,000 runs, and the limit is 100,000"),
        ({"n_timesteps": "100,000"}, "100,000 is ambiguous"),
    ],
)
def test_a_mistake_is_one_line_before_any_run(tmp_path, capsys, changes, message):
    assert study(tmp_path, **changes) == 2
    assert message in error_line(capsys)
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "'algos' is missing"),
        (b"- dqn", "`key: value` lines"),
        (PLAIN.encode() + b"seeds: 3", 'line 7: found duplicate key "seeds"'),
        (b"algos: [dqn\nenvs: x", "line 2"),
        ("# café".encode("latin-1"), "not UTF-8"),
        (PLAIN.replace("seeds: ", "seeds:\xa0").encode(), "no-break spaces"),
        (b"#" * 1_000_001, "limit of 1,000,000 bytes"),
        (b"algos: &a [*a]", "aliases expand"),
        (b"algos: [dqn, c51]\nenvs: FrozenLake-v1\nseeds: 1", "budgets differ (dqn 1,000,000, c51 100,000)"),
    ],
    ids=range(9),
)
def test_a_file_that_is_no_study(tmp_path, capsys, content, message):
    (tmp_path / "study.yml").write_bytes(content)
    assert main(["study", str(tmp_path / "study.yml"), "--dry-run"]) == 2
    assert message in error_line(capsys)


def test_an_agent_overrides_a_task_which_overrides_the_study(tmp_path):
    (tmp_path / "mine.yml").write_text("default: {n_timesteps: 1, tau: 0.1, gamma: 0.1, batch_size: 1, n_steps: 1}")
    content = {
        "conf": "mine.yml",
        "hyperparams": {"gamma": 0.2, "batch_size": 2, "n_steps": 2},
        "envs": {"env": "CartPole-v1", "hyperparams": {"batch_size": 3, "n_steps": 3}},
        "algos": {"algo": "c51", "hyperparams": {"n_steps": 4}},
        "seeds": 1,
    }
    settings = make_plan(content, tmp_path).cells[0].settings
    assert [settings[name] for name in ("tau", "gamma", "batch_size", "n_steps")] == [0.1, 0.2, 3, 4]


def arch(width):
    return {"policy_kwargs": {"net_arch": [width]}}


@pytest.mark.parametrize(
    ("task", "agent", "expected"),
    [
        ({"hyperparams": {"policy_kwargs.net_arch": [16]}}, {"hyperparams": arch(32)}, arch(32)),
        ({"hyperparams": arch(16)}, {"hyperparams": {"policy_kwargs.net_arch": [32]}}, arch(32)),
        (
            {"hyperparams": {"policy_kwargs.net_arch": [16]}},
            {"hyperparams": {"policy_kwargs": {}}},
            {"policy_kwargs": {}},
        ),
        ({"sweep": {"policy_kwargs.net_arch": [[16]]}}, {"sweep": {"policy_kwargs": [{"net_arch": [32]}]}}, arch(32)),
        ({"env_kwargs": {"a": 1, "b": 1}}, {"hyperparams": {"env_kwargs.a": 2}}, {"env_kwargs": {"a": 2, "b": 1}}),
        (
            {"hyperparams": {"exploration_steps": 9}},
            {"hyperparams": {"exploration_fraction": 1}},
            {"exploration_steps": None},
        ),
        (
            {"sweep": {"exploration_steps": [9]}},
            {"hyperparams": {"exploration_fraction": 1}},
            {"exploration_steps": None},
        ),
    ],
)
def test_an_agent_overrides_a_task_under_any_spelling(tmp_path, task, agent, expected):
    content = {"hyperparams": arch(8), "envs": {"env": "CartPole-v1"} | task, "seeds": 1, "n_timesteps": 1}
    # The second agent keeps the task's sweep in use.
    settings = make_plan(content | {"algos": [{"algo": "c51"} | agent, "dqn"]}, tmp_path).cells[0].settings
    assert {name: settings.get(name) for name in expected} == expected


def test_a_name_cannot_leave_the_folder(tmp_path):
    content = {"algos": {"name": "../../up", "algo": "c51"}, "envs": "CartPole-v1", "seeds": 1}
    (run,) = make_plan(content, tmp_path).cells[0].runs(tmp_path)
    assert run.folder.resolve().is_relative_to(tmp_path.resolve() / "variants")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("n_timesteps: 100.000", "100.000"),
        ("n_timesteps: 1.000.000", "1.000.000"),
        ("learning_starts: 1.500", "1.500"),
        ("seeds: 1.000", "1.000"),
        ("env_kwargs: {budget: 10.000}", "10.000"),
        ("buffer_size: 50 000", "50 000"),
        ("hyperparams: {buffer_size: 50,000}", "50,000"),
        ("hyperparams: {buffer_size: 1,500, gamma: 0.9}", "1,500"),
        ("hyperparams: {gamma: 0,99}", "0,99"),
        ("sizes: [10,000, 20,000]", "10,000"),
    ],
)
def test_an_ambiguous_number_is_refused_by_its_value(text, value):
    with pytest.raises(ValueError, match=f"mine, line 1: {value} is ambiguous"):
        parse_yaml(text, "mine")


def test_numbers_that_only_look_grouped():
    text = "{gravity: 9.807, tau: 1.000, net_arch: [256,256], label: '1,000', map: {1: 2,3: 4}}"
    assert parse_yaml(text, "") == {
        "gravity": 9.807,
        "tau": 1.0,
        "net_arch": [256, 256],
        "label": "1,000",
        "map": {1: 2, 3: 4},
    }


def test_a_task_may_have_its_own_seeds(tmp_path):
    envs = ["CartPole-v1", {"env": "Acrobot-v1", "seeds": [7]}]
    plan = make_plan({"algos": "double_dqn", "envs": envs, "seeds": 2}, tmp_path)
    assert [cell.seeds for cell in plan.cells] == [[0, 1], [7]]
