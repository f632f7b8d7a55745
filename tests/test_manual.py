"""The examples, and the Python in the README and the docs, run as written, and are stopped early."""

import json
import re
import runpy
from pathlib import Path

import pytest
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

ROOT = Path(__file__).parents[1]
# The figures have tests of their own, and so does the tutorial on logs.
EXAMPLES = sorted(
    path for path in (ROOT / "examples").glob("*.py") if not path.name.startswith(("figure_", "warehouse", "from_log"))
)
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in path.read_text("utf-8")
]


class StopSoon(BaseCallback):
    def _on_step(self):
        return self.n_calls * self.model.n_envs <= 64 or self.n_calls < 3


@pytest.fixture(autouse=True)
def trained(monkeypatch, tmp_path):
    """Plans every run with its real budget, stops it after a few updates, and lists the models."""
    learn, models = OffPolicyAlgorithm.learn, []

    def learn_briefly(model, total_timesteps, callback=None, *args, **kwargs):
        model.learning_starts = 40
        if hasattr(callback, "eval_freq"):
            callback.eval_freq = 30
        models.append(model)
        callbacks = callback if isinstance(callback, list) else [callback] if callback else []
        return learn(model, total_timesteps, [*callbacks, StopSoon()], *args, **kwargs)

    monkeypatch.setattr(OffPolicyAlgorithm, "learn", learn_briefly)
    monkeypatch.setattr("sb3_double.replay.memory.available_memory", lambda: 1e11)
    monkeypatch.chdir(tmp_path)
    return models


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_an_example(path, trained, capsys):
    runpy.run_path(str(path), run_name="__main__")
    assert trained and all(model._n_updates for model in trained)
    assert capsys.readouterr().out


def test_the_notebook(trained):
    namespace = {"__name__": "notebook"}
    for cell in json.loads((ROOT / "examples" / "first_agent.ipynb").read_text("utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), namespace)
    assert trained[0]._n_updates and Path("boat.gif").stat().st_size and Path("boat.zip").exists()


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_a_pages_python(path, trained):
    namespace = {"__name__": "page"}
    for block in PYTHON_BLOCK.findall(path.read_text("utf-8")):
        exec(block, namespace)
    assert any(model._n_updates for model in trained or [namespace["model"]])  # which learn_offline has trained


@pytest.mark.slow
def test_the_tutorial_on_logs_beats_the_old_rule(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples")
    runpy.run_path(str(ROOT / "examples" / "from_log_to_onnx.py"))
    printed = capsys.readouterr().out
    old, new = (float(number.replace(",", "")) for number in re.findall(r"\d,\d{3}", printed))
    assert new > 1.05 * old and re.search("Verdict: +better", printed)
    page, script = ((ROOT / name).read_text("utf-8") for name in ("docs/logs.md", "examples/from_log_to_onnx.py"))
    assert [block in script for block in re.findall(r"```py\n(.*?)```", page, re.DOTALL)] == [True] * 3


def test_the_table_of_options_is_up_to_date():
    page = (ROOT / "docs" / "agents.md").read_text("utf-8")
    with_table = runpy.run_path(str(ROOT / "docs" / "options_table.py"))["with_table"]
    assert with_table(page) == page, "Run python docs/options_table.py"


def test_the_tables_of_results_are_up_to_date():
    pages = "\n".join(path.read_text("utf-8") for path in ROOT.glob("docs/*.md"))
    script = runpy.run_path(str(ROOT / "docs" / "result_tables.py"))
    assert sorted(name for _, name in script["MARKED"].findall(pages)) == sorted(script["TABLES"])
    assert script["with_tables"](pages) == pages, "Run python docs/result_tables.py"
