"""The tutorial from an idea to a figure, as its page has it but for the steps and seeds."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from sb3_double.study.cli import main

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/own_idea_tutorial.md").read_text("utf-8")


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


@pytest.mark.slow
def test_the_tutorial(tmp_path, monkeypatch):
    (objective, analysis), (content,) = blocks("py"), blocks("yaml")
    assert objective in (ROOT / "examples/munchausen.py").read_text("utf-8")
    assert content in (ROOT / "examples/munchausen_study.yml").read_text("utf-8")

    monkeypatch.chdir(tmp_path)
    Path("examples").mkdir()
    shutil.copy(ROOT / "examples/munchausen.py", "examples")
    short = {"seeds: 6": "seeds: 2", "15_000": "100", "n_steps: 1": "n_steps: 1, learning_starts: 80", "0.5, 0.9, ": ""}
    for long, brief in (short | {"points: 5, episodes: 5, final_episodes: 10": "points: 1, final_episodes: 1"}).items():
        assert long in content
        content = content.replace(long, brief)
    Path("examples/munchausen_study.yml").write_text(content)
    for command in "".join(blocks("sh")).splitlines():
        assert main(shlex.split(command, comments=True)[1:]) == 0

    names = re.findall(r"`(runs/report/[\w./]+)`", PAGE)
    assert len(names) >= 3
    assert all(Path(name).exists() for name in names)
    assert "{Munchausen} & {1} & " in Path("runs/report/table.tex").read_text()
    exec(analysis, namespace := {})
    bonus = namespace["bonus"]
    assert bonus[0] == 0 > bonus[1]
