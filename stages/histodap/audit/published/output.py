"""An audit as files, and as a summary for the terminal."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd

import histodap
from histodap.audit.published.claims import convention_of
from histodap.audit.published.findings import Findings
from histodap.errors import HistodapError
from histodap.report import curves
from histodap.report.pages import formatted, render_page
from histodap.report.style import Drawings, render
from histodap.storage.checksums import file_digest
from histodap.storage.files import display_path, write_text
from histodap.storage.sheets import csv_text, frame_text
from histodap.tasks.base import TITLES

_TABLES = ("folds", "balance", "pairs", "leaked", "sites", "calibration")
_MARK = '<meta name="generator" content="histodap audit">'
LIMITS = (
    "The files cannot show how the model and its settings were chosen, what its encoder was "
    "pretrained on, or whether two ids hold the same image."
)


def require_free(folder: Path) -> None:
    """Only an earlier audit's files are replaced."""
    names = ["report.html", *(f"{name}.csv" for name in ("results", "checks", *_TABLES))]
    page = folder / "report.html"
    is_an_audit = page.is_file() and _MARK.encode() in page.read_bytes()
    if folder.is_file() or (not is_an_audit and any((folder / name).exists() for name in names)):
        raise HistodapError(f"{display_path(folder)} holds other results; choose a new folder")


def estimate_text(row: pd.Series, metric: str) -> str:
    value, low, high = (formatted(row[own], metric) for own in ("value", "low", "high"))
    return value if pd.isna(row.low) else f"{value} ({low} to {high})"


def score_lines(found: Findings) -> Iterator[str]:
    results = found.results
    for scored in found.models:
        own = results[(results.model == scored.model.name) & (results.metric == scored.leading[0])]
        own = own[own.partition == own.partition.iloc[0]]
        for at, (_, row) in enumerate(own.iterrows()):
            is_usual = row.unit == scored.model.unit and row.convention == "mean over folds"
            if at == 0 or is_usual or (row.unit == scored.model.unit and scored.n_folds == 1):
                score = f"{TITLES[row.metric]} {estimate_text(row, row.metric)}"
                yield f"{row.model}: {score}, {convention_of(row, False)} (n = {row['count']:,})."
    pairs = pd.DataFrame(found.rows.get("pairs", []))
    for _, row in pairs.drop_duplicates(["first", "second"]).iterrows() if len(pairs) else ():
        finding = "a clear difference" if row.low > 0 or row.high < 0 else "no clear difference"
        gap = f"{TITLES[row.metric]} {estimate_text(row, row.metric)}"
        yield f"{row['first']} minus {row.second}: {gap}, {row.convention}; {finding}."


def summary(found: Findings) -> str:
    lines = [f"histodap {histodap.__version__} audit. Intervals are 95%.", *score_lines(found)]
    order = ["differs", "reproduced", "fail", "notice", "pass", "not checked"]
    for check in sorted(found.checks, key=lambda own: order.index(own.verdict)):
        lines.append(f"- {check.verdict}, {check.name.replace('_', ' ')}: {check.sentence}")
    return "\n".join([*lines, LIMITS, "", "How the files were read:", *found.notes])


def _drawings(found: Findings) -> Drawings:
    drawings = {}
    if bins := found.rows.get("calibration"):
        table = pd.DataFrame(bins).rename(columns={"model": "part"})
        drawings["calibration"] = partial(curves.calibration, {"calibration": table})
    return drawings


def write_audit(found: Findings, folder: Path) -> None:
    tables = {name: pd.DataFrame(found.rows[name]) for name in _TABLES if found.rows.get(name)}
    context = {
        "found": found,
        "results": found.results,
        "tables": tables,
        "lines": list(score_lines(found)),
        "figures": render(_drawings(found)),
        "files": [
            ("/".join(path.absolute().parts[-2:]), file_digest(path)) for path in found.files
        ],
        "formatted": formatted,
        "limits": LIMITS,
        "version": histodap.__version__,
    }
    write_text(folder / "report.html", render_page("audit.html", context))
    write_text(folder / "results.csv", frame_text(found.results))
    write_text(folder / "checks.csv", csv_text(["name", "verdict", "sentence"], found.checks))
    for name in _TABLES:
        if name in tables:
            write_text(folder / f"{name}.csv", frame_text(tables[name]))
        else:
            (folder / f"{name}.csv").unlink(missing_ok=True)
