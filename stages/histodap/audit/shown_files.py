"""Compares the tables, figures and pages that people see with those that the record gives."""

import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import matplotlib

from histodap.audit.earlier_releases import list_changed_tables
from histodap.audit.findings import Finding, Status
from histodap.report import contents, index
from histodap.report.folder import PREDICTIONS_FILE, ReportFolder, quoted_head
from histodap.report.pseudonyms import KEY_FILE
from histodap.splits.base import CROSS_VALIDATION
from histodap.stats.predictions import RECORD_VERSION, ModelKey, Predictions
from histodap.stats.tables import Tables
from histodap.storage.capsule import Capsule
from histodap.storage.checksums import file_digest
from histodap.storage.files import display_path, read_json
from histodap.storage.parquet import read_table
from histodap.storage.versions import get_package_digest

_NUMBER = re.compile(r"(-?\d+(?:\.\d+)?(?:e-?\d+)?)")
_SVG_ID = re.compile(r"(?<=[#\"])[mp][0-9a-f]{10}\b")
_LAST_DIGIT = 1.5e-6
"""Tables and figures hold six decimals, and another CPU may round the last one the other way."""


def check_report_files(
    folder: ReportFolder, record: Predictions[Any], tables: Tables
) -> Iterator[Finding]:
    provenance, stage = folder.provenance, f"report-{folder.provenance['experiment']}"
    if "results" not in list_changed_tables(record):
        yield from _compare(folder.path, contents.metrics_file(tables["results"]), None)
    yield from _check_predictions(folder, record)
    if record.version < RECORD_VERSION:
        yield Finding("not checked", "figures, and a page's other text", "of an earlier format")
        return
    is_same_code = provenance["stages"][stage]["code"] == get_package_digest()
    excuse = None if is_same_code else "made by other code"
    drawn = contents.draw_figures(record, tables, folder.record)
    figures = {f"figures/{title}.svg": svg for title, svg in drawn.items()}
    drawn_with = folder.libraries(stage).get("matplotlib")
    yield from _compare(folder.path, figures, excuse or _other_matplotlib(drawn_with))
    stored = _as_stored(folder.path / "figures", drawn)
    files = read_table(folder.record / "inputs.parquet")
    texts = contents.table_files(tables)
    texts["report.html"] = contents.page(record, tables, stored, provenance, files)
    yield from _compare(folder.path, texts, excuse)
    listed = {name for name in provenance["outputs"] if not name.startswith("record/")}
    expected = {"metrics.json", PREDICTIONS_FILE, *texts, *figures}
    for name in sorted(listed - expected) if is_same_code else ():
        yield Finding("differs", display_path(folder.path / name), "the record gives no such file")


def _check_predictions(folder: ReportFolder, record: Predictions[Any]) -> Iterator[Finding]:
    """predictions.csv only lists what the record holds, so no change of code excuses it."""
    path = folder.path / PREDICTIONS_FILE
    if folder.provenance["spec"]["kind"] == "sweep":
        return
    if folder.is_pseudonymised and not folder.pseudonyms:
        if not path.exists():  # in a clone
            return
        if file_digest(path) == folder.local_outputs.get(PREDICTIONS_FILE):
            yield Finding("not checked", display_path(path), f"its ids need {KEY_FILE}")
            return
    elif record.version < RECORD_VERSION and PREDICTIONS_FILE not in folder.provenance["outputs"]:
        return
    model = _find_quoted_model(folder, record)
    expected = contents.format_predictions(record, folder.pseudonyms, model)
    yield from _compare(folder.path, {PREDICTIONS_FILE: expected}, None)


def _find_quoted_model(folder: ReportFolder, record: Predictions[Any]) -> ModelKey:
    """As the stored results name it, since today's metric might choose another."""
    results = folder.table("results")
    name = quoted_head(results)
    models = record.evaluations[CROSS_VALIDATION].predicted
    by_name = {(model.name, model.n_features): model for model in models}
    return by_name[name, results.n_features[name]]


def check_index_files(capsule: Capsule, outdated: Mapping[str, str]) -> Iterator[Finding]:
    """`outdated` holds the reports that are out of date now."""
    facts = read_json(capsule.reports / index.INDEX_FACTS)
    for name in sorted(outdated.keys() - facts["outdated"].keys()):
        detail = f"it shows {name} as current, but {outdated[name]}"
        yield Finding("differs", display_path(capsule.reports / "index.html"), detail)
    excuse = None if facts["code"] == get_package_digest() else "made by other code"
    drawn = index.draw_figures(capsule, facts["outdated"])
    figures = {f"_index/{title}.svg": svg for title, svg in drawn.items()}
    yield from _compare(capsule.reports, figures, excuse or _other_matplotlib(facts["matplotlib"]))
    stored = _as_stored(capsule.reports / "_index", drawn)
    yield from _compare(
        capsule.reports, index.text_files(capsule, facts["outdated"], stored), excuse
    )


def _other_matplotlib(version: str | None) -> str | None:
    return None if version in (None, matplotlib.__version__) else f"drawn by matplotlib {version}"


def _as_stored(folder: Path, drawn: Mapping[str, str]) -> dict[str, str]:
    """A page holds its figures, so it is derived with those that have just been judged."""
    return {title: _text_of(folder / f"{title}.svg") or svg for title, svg in drawn.items()}


def _text_of(path: Path) -> str | None:
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else None


def _compare(folder: Path, derived: Mapping[str, str], excuse: str | None) -> Iterator[Finding]:
    """An `excuse` says why a file that differs may still be right."""
    for name, expected in derived.items():
        path = folder / name
        if (found := _text_of(path)) is None:
            status: Status = "not checked" if excuse else "differs"
            yield Finding(status, display_path(path), "missing", bool(excuse))
        elif line := _first_different_line(found, expected):
            if excuse:
                detail = f"{excuse}; `histodap run` remakes it"
                yield Finding("not checked", display_path(path), detail, needs_earlier_release=True)
            else:
                yield Finding(
                    "differs", f"{display_path(path)}:{line}", "not what the record gives"
                )


def _first_different_line(found: str, expected: str) -> int | None:
    lines, wanted = found.splitlines(), expected.splitlines()
    for number, (line, other) in enumerate(zip(lines, wanted, strict=False), 1):
        if line != other and not _differ_by_rounding(line, other):
            return number
    return None if len(lines) == len(wanted) else min(len(lines), len(wanted)) + 1


def _differ_by_rounding(first: str, second: str) -> bool:
    ones, others = (_NUMBER.split(_SVG_ID.sub("", line)) for line in (first, second))
    return ones[::2] == others[::2] and all(
        one == other
        or ("." in one + other and math.isclose(float(one), float(other), abs_tol=_LAST_DIGIT))
        for one, other in zip(ones[1::2], others[1::2], strict=True)
    )
