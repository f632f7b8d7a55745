"""Writes the report's files."""

import base64
import io
from collections.abc import Iterable
from pathlib import Path

import jinja2
import matplotlib
import pandas as pd

from sb3_double.saving.atomic import replacing
from sb3_double.study.plan.runs import read_json, write_json
from sb3_double.study.plan.values import comparable
from sb3_double.study.report import tables
from sb3_double.study.report.analysis import MAX_PAIRED, analyse
from sb3_double.study.report.drawing import STYLE
from sb3_double.study.report.figures import Drawing, Painter
from sb3_double.study.report.frames import as_csv, curve_table, run_table
from sb3_double.study.report.scales import HUMAN
from sb3_double.study.report.selection import Choices
from sb3_double.study.report.sweeps import best_settings
from sb3_double.validation import InputError, Values

_DPI = 150
_LISTING = ".written.json"


def write_report(folders: list[Path], out: Path, choices: Choices) -> Path:
    analysis = analyse(folders, choices)
    best = list(best_settings(analysis))
    settings = [
        (task, agent, name, comparable(value))
        for differences in analysis.differences
        for task in differences.tasks
        for name, row in differences.values.items()
        for agent, value in row.items()
    ]
    files = {
        "runs.csv": as_csv(run_table(analysis)),
        "curves.csv": as_csv(curve_table(analysis)),
        "summary.csv": as_csv(pd.DataFrame(tables.summary_rows(analysis, best))),
        "settings.csv": as_csv(pd.DataFrame(settings, columns=["task", "agent", "setting", "value"], dtype=object)),
        "table.tex": tables.scores_as_latex(analysis),
    }
    if best:
        files["best.tex"] = tables.best_as_latex(analysis, best)
    painter, caveats = Painter(analysis), analysis.caveats()
    with matplotlib.rc_context(STYLE):
        pooled = [(pool, _rendered(painter.pooled(pool), files)) for pool in analysis.pools]
        sensitivities = _rendered(painter.sensitivities(), files)
        per_task = _rendered(painter.per_task(), files)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = templates.get_template("page.html").render(
        title=", ".join(folder.resolve().name for folder in folders),
        analysis=analysis,
        caveats=caveats,
        pooled=pooled,
        per_task=per_task,
        sensitivities=sensitivities,
        best=best,
        metrics=sorted({name for run in analysis.results for name in run.curves}),
        max_paired=MAX_PAIRED,
        tables=tables,
        reference=choices.reference and choices.reference.name,
        human=HUMAN,
    )
    _write(out, files | {"index.html": page.encode()})
    print(tables.scores_as_text(analysis))
    for caveat in caveats:
        print(f"Note: {caveat}")
    return out / "index.html"


def _rendered(drawings: Iterable[Drawing], files: dict[str, bytes]) -> list[dict[str, object]]:
    """Add each figure to `files`, and return what the page shows of it."""
    shown = []
    for name, title, caption, figure, is_detail in drawings:
        options: dict[str, Values] = {"png": {"dpi": _DPI}, "pdf": {"metadata": {"CreationDate": None}}}
        for kind, keywords in options.items():
            figure.savefig(content := io.BytesIO(), format=kind, **keywords)
            files[f"figures/{name}.{kind}"] = content.getvalue()
            figure.set_layout_engine("none")  # the layout is half of the time, and holds for both
        image = base64.b64encode(files[f"figures/{name}.png"]).decode()
        words = {"name": name, "title": title, "caption": caption, "is_detail": is_detail}
        shown.append(words | {"image": image, "width": round(figure.get_figwidth() * 100)})
        figure.clear()  # its parts refer to each other, and would wait for the garbage collector
    return shown


def _write(out: Path, files: dict[str, bytes]) -> None:
    """Replace an earlier report, whose figures must not outlive their data, and nothing else."""
    earlier = read_json(out / _LISTING) if (out / _LISTING).exists() else []
    for name in files:
        if name not in earlier and (out / name).exists():
            raise InputError(f"{out / name} exists, and is no part of an earlier report. Use another --out.")
    for path in out.glob("figures/*"):
        if (name := path.relative_to(out).as_posix()) in earlier and name not in files:
            path.unlink()
    write_json(out / _LISTING, list(files))
    for name, content in files.items():
        with replacing(out / name) as file:
            file.write(content)
