"""What a report makes of a sweep, and the choices that the user has."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from small_studies import error_line

from sb3_double import statistics
from sb3_double.study import read_tables
from sb3_double.study.cli import main
from sb3_double.study.plan.folder import write_cells
from sb3_double.study.plan.runs import Record
from sb3_double.study.plan.study_file import make_plan
from sb3_double.study.report.analysis import analyse
from sb3_double.study.report.figures import Painter
from sb3_double.study.report.selection import Choices
from sb3_double.study.report.sweeps import best_settings, sensitivity


def made_up_sweep(root, sweep, score, others=(), **rest):
    """`score(settings, seed)` is a run's final score, or None if it failed. Its success is a tenth of that."""
    content = {"algos": [{"algo": "c51", "sweep": sweep}, *others], "envs": "CartPole-v1", "seeds": 6, "n_timesteps": 2}
    cells = make_plan(content | rest, Path()).cells
    for run in (run for cell in cells for run in cell.runs(root)):
        final = score(run.cell.settings, run.seed)
        stored = Record(run.cell.fingerprint, "failed" if final is None else "finished")
        for step, value in () if final is None else ((1, 0), (2, final)):
            # As a task that reports only its successes.
            info = {"info": {"info/is_success": value / 10}, "flags": ["is_success"]} if value else {"flags": []}
            stored.evaluations.append({"timesteps": step, "scores": [value], "epsilon": 0, **info})
            stored.training.append({"timesteps": step, "seconds": step * (run.seed + 1)})
        run.write(stored)
    write_cells(root, cells)


def test_the_best_setting_is_picked_on_some_seeds_and_scored_on_the_others(tmp_path):
    # 1 is lucky on the first seeds, 2 is best overall, and 3 fails where it would be picked.
    scores = {1: [9, 9, 9, 1, 2, 3], 2: [8] * 6, 3: [None, *[99] * 5], 7: [0, 0, 0, 4, 5, 6]}
    other = {"algo": "rainbow", "hyperparams": {"n_steps": 7}}
    made_up_sweep(tmp_path, {"n_steps": [1, 2, 3]}, lambda given, seed: scores[given["n_steps"]][seed], [other])
    swept, unswept = best_settings(analyse([tmp_path]))
    assert (swept.setting, swept.picked_on, swept.scored_on) == ("n_steps=1", [*"012"], [*"345"])
    assert swept.estimate == pytest.approx((2, *stats.ttest_1samp([1, 2, 3], 0).confidence_interval()))
    assert unswept.estimate.value == 5
    assert next(best_settings(analyse([tmp_path], Choices(minimize=True)))).setting == "n_steps=2"


def test_a_sensitivity_figure_has_a_line_for_each_other_value_or_their_mean(tmp_path):
    sweep = {"learning_rate": [1e-3, 1e-5, 1e-4], "n_steps": list(range(1, 10))}
    made_up_sweep(tmp_path, sweep, lambda given, seed: given["n_steps"] - np.log10(given["learning_rate"]) + seed)
    analysis = analyse([tmp_path], Choices(band="range"))
    lines = sensitivity(analysis, "n_steps").lines["CartPole-v1"]
    assert lines["c51 (learning_rate=0.0001)"]["2"] == pytest.approx(2 + 4 + np.arange(6))
    (ax,) = next(Painter(analysis).sensitivities()).figure.axes
    (line,), (band,) = ax.lines, ax.collections
    assert [mark.get_text() for mark in ax.get_xticklabels()] == ["1e-05", "0.0001", "0.001"]
    assert line.get_xydata() == pytest.approx(np.array([[0, 12.5], [1, 11.5], [2, 10.5]]))
    assert np.ptp(band.get_paths()[0].vertices[:, 1]) == pytest.approx(15 - 8)

    overview, *groups = (each.figure for each in Painter(analysis).per_task() if "learning" in each.name)
    legends = [[text.get_text() for text in figure.legends[0].texts] for figure in groups]
    assert {names[0] for names in legends} == {analysis.baseline}
    assert [name for names in legends for name in names[1:]] == analysis.agents[1:]
    assert max(len(figure.axes[0].lines) for figure in groups) <= 8 < len(overview.axes[0].lines)


def test_the_user_chooses_agents_order_metric_and_band(tmp_path):
    envs = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0"]
    made_up_sweep(tmp_path, {"gamma": [0.5, 0.9]}, lambda given, seed: seed, ["dqn", "rainbow"], envs=envs)
    choices = Choices(agents=["dqn", "*0.9)", "c51"], tasks=envs[:0:-1], metric="is_success", band="std")
    analysis = analyse([tmp_path], choices)
    assert (analysis.agents, analysis.tasks) == (["dqn", "c51 (gamma=0.9)", "c51 (gamma=0.5)"], envs[:0:-1])
    seconds, (value, low, _) = analysis.curves(analysis.metric, by_time=True)["Acrobot-v1"]["dqn"]
    assert (*seconds, value[1], low[1]) == pytest.approx((3.5, 7, 0.25, 0.25 - np.std(np.arange(6) / 10, ddof=1)))


def test_the_default_band_is_students_and_the_bootstrap_stays_among_the_scores():
    assert statistics.BANDS[Choices().band][0] is statistics.mean_interval
    band, _ = statistics.BANDS["bootstrap"]
    assert band(np.array([20.0, 230, 500])) == pytest.approx((250, 20, 500))
    scores = np.random.default_rng(0).normal(size=30)
    assert band(scores)[1:] == pytest.approx(stats.bootstrap([scores], np.mean, rng=0).confidence_interval, abs=0.04)


@pytest.mark.parametrize(
    ("options", "message"),
    [("--agents c52", "Did you mean 'c51'?"), ("--metric is_sucess", "Did you mean 'is_success'?")],
)
def test_a_mistaken_choice(tmp_path, capsys, options, message):
    made_up_sweep(tmp_path, {"gamma": 0.5}, lambda given, seed: seed)
    assert main(["report", str(tmp_path), *options.split()]) == 2
    assert message in error_line(capsys)


def test_the_files_show_what_differs_and_values_stay_text(tmp_path, capsys):
    sweep = {"loss": ["=1+1", "<script>$\\x$"], "v_min": -1}
    made_up_sweep(tmp_path, sweep, lambda given, seed: seed, ["dqn", "dn_ddql"], seeds=2)
    assert main(["report", str(tmp_path)]) == 0
    printed = capsys.readouterr().out
    assert "The agents differ in n_steps" in printed and "Mean final score, with its 95% interval:\nTask " in printed
    out = tmp_path / "report"
    settings = pd.read_csv(out / "settings.csv", index_col=["setting", "agent"])["value"]
    assert (settings["n_steps", "dqn"], settings["n_steps", "dn_ddql"]) == ("1", "5")
    assert "gamma" not in settings
    assert (settings["v_min", "c51"], settings["loss", "c51"][:5]) == ("-1", "'=1+1")
    assert "<script" not in (out / "index.html").read_text("utf-8")
    assert r"{Task} & {Agent} & {loss} & {v\_min} & {Held-out score}" in (out / "best.tex").read_text("utf-8")
    for name, table in zip(("runs", "curves"), read_tables(tmp_path), strict=True):
        stored = pd.read_csv(out / f"{name}.csv")
        assert (stored["loss"][0], table["loss"][0], stored["v_min"][0]) == ("'=1+1", "=1+1", -1)
        pd.testing.assert_frame_equal(stored[numbers := table.select_dtypes("number").columns], table[numbers])
