"""Writes the report's files."""

import base64
import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2
import matplotlib

from sb3_double.saving.atomic import replacing
from sb3_double.study.errors import StudyError
from sb3_double.study.plan.runs import read_json, write_json
from sb3_double.study.report import tables
from sb3_double.study.report.analysis import Analysis
from sb3_double.study.report.figures import STYLE, Drawing, Painter
from sb3_double.study.report.results import read_results
from sb3_double.study.report.scales import ATARI_SCORES, HUMAN, read_reference
from sb3_double.study.report.statistics import N_RESAMPLES

_DPI = 150
_LISTING = ".written.json"


def write_report(folders: list[Path], out: Path, baseline: str | None, reference: Path | None) -> Path:
    analysis = Analysis(read_results(folders), read_reference(reference or ATARI_SCORES), baseline)
    if reference and all(scale.kind != HUMAN for scale in analysis.scales.values()):
        raise StudyError(f"{reference} names none of the tasks that have a finished run.")
    runs = list(tables.run_rows(analysis))
    files = {
        "runs.csv": tables.as_csv(runs),
        "summary.csv": tables.as_csv(list(tables.summary_rows(analysis))),
        "table.tex": tables.as_latex(analysis).encode(),
    }
    painter, caveats = Painter(analysis), analysis.caveats()
    with matplotlib.rc_context(STYLE):
        pooled = [(pool, _rendered(painter.pooled(pool), files)) for pool in analysis.pools]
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
        runs=runs,
        tables=tables,
        reference=reference and reference.name,
        human=HUMAN,
        n_resamples=N_RESAMPLES,
    )
    _write(out, files | {"index.html": page.encode()})
    for caveat in caveats:
        print(f"Note: {caveat}")
    return out / "index.html"


def _rendered(drawings: Iterable[Drawing], files: dict[str, bytes]) -> list[dict[str, Any]]:
    """Add each figure to `files`, and return what the page shows of it."""
    shown = []
    for name, title, caption, figure in drawings:
        options: dict[str, Any] = {"png": {"dpi": _DPI}, "pdf": {"metadata": {"CreationDate": None}}}
        for kind, keywords in options.items():
            figure.savefig(content := io.BytesIO(), format=kind, **keywords)
            files[f"figures/{name}.{kind}"] = content.getvalue()
            figure.set_layout_engine("none")  # the layout is half of the time, and holds for both
        image = base64.b64encode(files[f"figures/{name}.png"]).decode()
        shown.append({"title": title, "caption": caption, "image": image, "width": round(figure.get_figwidth() * 100)})
    return shown


def _write(out: Path, files: dict[str, bytes]) -> None:
    """Replace an earlier report, whose figures must not outlive their data, and nothing else."""
    earlier = read_json(out / _LISTING) if (out / _LISTING).exists() else []
    for name in files:
        if name not in earlier and (out / name).exists():
            raise StudyError(f"{out / name} exists, and is no part of an earlier report. Use another --out.")
    for path in out.glob("figures/*"):
        if (name := path.relative_to(out).as_posix()) in earlier and name not in files:
            path.unlink()
    write_json(out / _LISTING, list(files))
    for name, content in files.items():
        with replacing(out / name) as file:
            file.write(content)
