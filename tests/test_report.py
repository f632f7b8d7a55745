import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from rl_zoo3.train import train
from small_studies import OUTSIDE, error_line, made_up_study

from sb3_double.statistics import Estimate
from sb3_double.study.cli import main
from sb3_double.study.report import analysis as analysing
from sb3_double.study.report import tables
from sb3_double.study.report.scales import ATARI_SCORES, read_reference
from sb3_double.study.report.selection import Choices

STORED = Path(__file__).parent / "study_format_1"


def analyse(root, reference=None):
    return analysing.analyse([root], Choices(reference=reference))


def summary(analysis):
    return {(row["agent"], row["task"], row["statistic"]): row for row in tables.summary_rows(analysis)}


def test_a_folder_of_format_1_opens_and_needs_no_training(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(OUTSIDE)
    root = shutil.copytree(STORED, tmp_path / "runs")
    rows = summary(analyse(root))
    assert rows["double_dqn", "Corridor-v0", "mean"]["value"] == 10  # five steps that pay 2
    assert rows["double_dqn", "Corridor-v0", "overestimation"]["value"] < 0
    assert main(["study", str(root / "study.yml"), "--out", str(root)]) == 0
    assert "0 of 1 runs to do" in capsys.readouterr().out


def test_the_least_bias_wins_when_its_size_is_minimised(tmp_path):
    biases = {("low", "X-v0"): [[-17], [-19]], ("near", "X-v0"): [[-1], [3]]}
    made_up_study(tmp_path, dict.fromkeys(biases, ([0], [0])), biases)
    analysis = analysing.analyse([tmp_path], Choices(metric="absolute_overestimation", minimize=True))
    assert [analysis.summaries[key].mean.value for key in biases] == [18, 2]
    assert analysis.wins("near", "low") == (1, 0, 0)


def test_a_later_format_is_refused(tmp_path, capsys):
    (tmp_path / "study.json").write_text(json.dumps({"format": 3}))
    assert main(["report", str(tmp_path)]) == 2
    assert "has format 3" in error_line(capsys)


def test_final_scores_count_and_other_runs_are_shown(tmp_path):
    curves = {
        ("a", "X-v0"): [[0, 100, 10], [0, 100, 20], [0, 50, 60], "failed", "unfinished", "missing"],
        ("b", "X-v0"): [[0, 0, 50], [0, 0, 70], [0, 0, 0]],
        ("a", "Y-v0"): [[1, 2, 3]],
        ("b", "Y-v0"): ["failed"],
    }
    made_up_study(tmp_path, curves)
    (tmp_path / "1/run_3/run.json").write_text("{")
    analysis = analyse(tmp_path)
    rows, caveats = summary(analysis), " ".join(analysis.caveats())
    assert [rows["a", "X-v0", "mean"][key] for key in ("value", "finished", "runs")] == [30, 3, 6]
    assert rows["a", "all range-normalised", "mean"]["value"] == pytest.approx(0.3)
    assert rows["b", "all range-normalised", "probability of improvement"]["value"] == pytest.approx(5 / 6)
    assert analysis.pools[0].curves["b"][1].value == pytest.approx([0, 0, 0.6])
    assert analysis.wins("b", "a") == (1, 0, 0)
    assert "5 of 11 runs have no final score (2 failed, 1 unfinished, 1 missing, 1 unreadable)" in caveats
    assert "Too few seeds for an interval, which takes 3: b on X-v0; a on Y-v0." in caveats
    assert "no finished run there or all scores are the same: Y-v0" in caveats
    assert tables.per_task(analysis, "mean")[1] == ["Y-v0", "3.00 (too few seeds)", "0 of 1 runs"]


def test_atari_is_human_normalised_and_pooled_with_nothing_else(tmp_path):
    scores = {"ALE/Pong-v5": 14.6, "MsPacmanNoFrameskip-v4": 307.3, "MinAtar/Breakout-v1": 7}
    made_up_study(tmp_path, {("a", env): [[-50, score]] for env, score in scores.items()})
    human, ranged = analyse(tmp_path).pools
    assert human.aggregates["Mean"]["a"].value == pytest.approx(0.5)  # a human in one game, random in the other
    assert ranged.tasks == ["MinAtar/Breakout-v1"]

    table = tmp_path / "mine.csv"
    table.write_bytes(
        "Game, Human, Random\r\nMs. Pac-Man,307.3,0\r\n\r\nMinAtar/Breakout-v1,14,0\r\n".encode("utf-8-sig")
    )
    human, ranged = analyse(tmp_path, table).pools
    assert human.aggregates["Mean"]["a"].value == pytest.approx(0.75)
    assert ranged.tasks == ["ALE/Pong-v5"]


@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_reference_table_copied_from_a_paper(tmp_path, delimiter):
    (tmp_path / "mine.csv").write_bytes("game,random,human\nPong,−20.7,14.6".replace(",", delimiter).encode())
    assert read_reference(tmp_path / "mine.csv") == {"pong": read_reference(ATARI_SCORES)["pong"]}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("game;random;human\npong;12.850;29.028", "line 2: 12.850 is ambiguous"),
        ("game;random;human\npong;1;29.028,1", "line 2: random and human must be rising numbers"),
        ("game,random\npong,0", "must start with the columns game, random and human"),
        ("game,random,human\n,0,1", "line 2: the game '' has no name"),
        ("game,random,human\npong,-20,1,000", "line 2: 4 values for 3 columns"),
        ("game,random,human\npong,1,1", "line 2: random and human must be rising numbers"),
        ("game,random,human\npong,0,1\nPong,0,2", "line 3: the game 'Pong' has no name, or is listed twice"),
        ("game,random,human\nping,0,1", "names none of the tasks"),
    ],
)
def test_a_bad_reference_table(tmp_path, capsys, table, message):
    made_up_study(tmp_path, {("a", "ALE/Pong-v5"): [[0, 1]]})
    (tmp_path / "mine.csv").write_text(table)
    assert main(["report", str(tmp_path), "--reference", str(tmp_path / "mine.csv")]) == 2
    assert message in error_line(capsys)


def test_every_file_is_written_and_names_stay_text(tmp_path):
    names = ["<script>alert(1)</script>", r"=1+1 $\bad$ 5% & a_b"]
    curves = {(name, "X-v0"): [[0, seed + gain] for seed in range(3)] for gain, name in enumerate(names)}
    made_up_study(tmp_path, curves, biases=curves)
    assert main(["report", str(tmp_path)]) == 0
    out = tmp_path / "report"
    page = (out / "index.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;alert(1)&lt;/script&gt;" in page
    assert page.count('src="') == page.count('src="data:image/png') == len(list(out.glob("figures/*.pdf"))) == 8
    for table in ("runs.csv", "summary.csv"):
        assert set(pd.read_csv(out / table)["agent"]) == {names[0], f"'{names[1]}"}
    assert pd.read_csv(out / "runs.csv")["score"].tolist() == [0, 1, 2, 1, 2, 3]
    assert r"{=1+1 \${\textbackslash}bad\$ 5\% \& a\_b}" in (out / "table.tex").read_text("utf-8")

    # With no finished run left there is still a report, and none of the old figures.
    made_up_study(tmp_path, {("a", "X-v0"): ["failed"]})
    assert main(["report", str(tmp_path)]) == 0
    assert not list(out.glob("figures/*"))


@pytest.mark.parametrize(
    ("estimate", "text"),
    [
        ((261.7, 108.2, 415.1), "262 [108, 415]"),
        ((2.134e-6, 1e-6, 3.268e-6), "2.13e-06 [1.00e-06, 3.27e-06]"),
        ((1e6 + 0.3, 1e6 + 0.1, 1e6 + 0.5), "1000000.30 [1000000.10, 1000000.50]"),
        ((0.9994, 0.9994, 0.9994), "0.9994 [0.9994, 0.9994]"),
        ((-0.00123, np.nan, np.nan), "-0.00123 (too few seeds)"),
        ((0, 0, 0), "0 [0, 0]"),
    ],
)
def test_no_score_is_rounded_away(estimate, text):
    assert tables.with_interval(Estimate(*estimate)) == text


@pytest.mark.parametrize(("algo", "step"), [("double_dqn", 50), ("dqn", 40)])
def test_a_zoo_run_is_scored_by_its_final_model_or_says_that_it_is_not(tmp_path, monkeypatch, algo, step):
    command = f"train --algo {algo} --env CartPole-v1 -n 50 --eval-episodes 1 --eval-freq 20 --hyperparams n_envs:1"
    monkeypatch.setattr(sys, "argv", [*command.split(), "train_freq:4", "-f", str(tmp_path)])
    train()
    analysis = analyse(tmp_path)
    (run,) = analysis.results
    assert (run.state, run.timesteps) == ("finished", step)
    assert run.remark == ("" if step == 50 else "The score is of step 40 of 50.")
    assert ("never evaluated the final model" in " ".join(analysis.caveats())) == (step < 50)


def test_a_report_overwrites_nobody_elses_files(tmp_path, capsys):
    made_up_study(tmp_path, {("a", "X-v0"): ["failed"]})
    (tmp_path / "index.html").write_text("mine")
    assert main(["report", str(tmp_path), "--out", str(tmp_path)]) == 2
    assert "no part of an earlier report" in error_line(capsys)
    assert (tmp_path / "index.html").read_text() == "mine"


def test_plain_zoo_folders(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(OUTSIDE)
    common = "train --algo dqn --env Corridor-v0 --gym-packages corridor_task -n 40 --eval-episodes 1 --eval-freq 20"
    for options in ("1", "2", "2", "3 --env-kwargs pay:2", "4", "5 --eval-freq -1", "6"):
        monkeypatch.setattr(sys, "argv", [*common.split(), "-f", str(tmp_path), "--seed", *options.split()])
        train()
    (tmp_path / "dqn/Corridor-v0_5/Corridor-v0.zip").unlink()
    np.savez(tmp_path / "dqn/Corridor-v0_7/evaluations.npz", timesteps=[20], results=[[5]])  # as after Ctrl-C
    analysis = analyse(tmp_path)
    states = ["finished", "finished", "repeat", "finished", "unfinished", "unevaluated", "unfinished"]
    assert [result.state for result in analysis.results] == states
    assert {agent: list(item.scores) for (agent, _), item in analysis.summaries.items()} == {
        "dqn": [5, 5],
        "dqn (settings 2)": [10],
    }


@pytest.mark.parametrize(("rows", "expected"), [("a;-20,7;14,6", (-20.7, 14.6)), ("a;0.125;1e3", (0.125, 1000))])
def test_a_table_with_a_title_and_either_decimal_mark(tmp_path, rows, expected):
    (tmp_path / "mine.csv").write_text(f"Random and human scores, by game\ngame;random;human\n{rows}")
    scale = read_reference(tmp_path / "mine.csv")["a"]
    assert (scale.zero, scale.one) == expected
