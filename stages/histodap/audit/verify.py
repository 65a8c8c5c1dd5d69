"""Checks a report folder against itself: hashes, splits, and every number recomputed."""

import re
from collections.abc import Iterator, Mapping
from html import unescape
from pathlib import Path
from typing import NamedTuple

from histodap.audit import sources
from histodap.audit.design import mismatches
from histodap.audit.earlier_releases import RELEASE_BY_RECORD_VERSION, list_changed_tables
from histodap.audit.findings import Finding, Status, same, text_of
from histodap.audit.outdated import outdated_reports
from histodap.audit.shown_files import check_index_files, check_report_files
from histodap.audit.splits import split_violations
from histodap.audit.stored_data import check_model, check_shards
from histodap.compute.environment import installed_version
from histodap.dap.record import read_record
from histodap.errors import HistodapError
from histodap.report.folder import ReportFolder, Value, cells
from histodap.report.index import INDEX_FACTS
from histodap.report.pages import SMALLEST_PRINTED_P
from histodap.report.pseudonyms import KEY_FILE
from histodap.report.tables import tables_from
from histodap.spec.library import Library
from histodap.storage.checksums import file_digest
from histodap.storage.files import display_path, read_versioned_json
from histodap.storage.versions import get_stage_code

STORED_PRECISION = 1e-6
_MOST_LISTED = 8
_ON_A_PAGE = re.compile(r'<data value="([^"]*)"[^>]*>([^<]*)</data>')
Numbers = Mapping[str, Value]


class VerifiedReport(NamedTuple):
    findings: list[Finding]
    numbers: Numbers
    """Recomputed from the stored predictions."""
    unchecked_numbers: Numbers
    """As stored, in tables whose method has changed since the report's release."""


def verify_report(
    folder: ReportFolder, library: Library, files: sources.FilesNow
) -> VerifiedReport:
    findings: list[Finding] = []
    numbers: dict[str, Value] = {}
    unchecked: dict[str, Value] = {}
    try:
        findings += _hashes(folder)
        record = read_record(folder.record)
        overlaps = [
            Finding("differs", display_path(folder.record / "splits.parquet"), text)
            for text in split_violations(record)
        ]
        findings += _listed_or(
            overlaps, Finding("reproduced", "splits", "no overlap beyond what the spec asks for")
        )
        findings += _listed_or(
            [
                Finding("differs", display_path(folder.record / f), why)
                for f, why in mismatches(folder, record)
            ],
            Finding("reproduced", "samples and splits", "derived from the inputs and the seed"),
        )
        tables = tables_from(record)
        changed_tables = list_changed_tables(record)
        numbers = dict(cells({n: table for n, table in tables.items() if n not in changed_tables}))
        stored_tables = folder.tables()
        skipped = {
            name: stored_tables.pop(name) for name in sorted(changed_tables & {*stored_tables})
        }
        unchecked = dict(cells(skipped))
        stored = dict(cells(stored_tables))
        if record.version == 1:
            numbers = _as_in_version_1(stored, numbers)
        findings += _tables(folder, stored, numbers)
        findings += check_page(folder.path / "report.html", numbers | unchecked)
        if skipped:
            release = RELEASE_BY_RECORD_VERSION[record.version]
            detail = f"their method has changed; histodap {release} can check them"
            subject = f"the tables {', '.join(skipped)}"
            findings.append(Finding("not checked", subject, detail, needs_earlier_release=True))
        findings += _listed_or(
            list(check_report_files(folder, record, tables)),
            Finding("reproduced", "every table, figure and page", "derived from the record"),
        )
        findings += sources.check_specs(folder, library)
        findings += _listed_or(list(sources.check_inputs(folder, files)), None)
        findings += sources.check_weights(folder, library)
        findings += check_model(folder, library.capsule)
        findings += _listed_or(list(check_shards(folder, library.capsule)), None)
        findings += _code(folder)
        findings += _libraries(folder)
    except (HistodapError, LookupError, ValueError) as error:
        findings.append(
            Finding("differs", display_path(folder.path), f"cannot be verified: {error}")
        )
    return VerifiedReport(findings, numbers, unchecked)


def verify_index(library: Library, numbers: Numbers, files: sources.FilesNow) -> list[Finding]:
    """`numbers` holds those of every report, each under its experiment's name."""
    capsule = library.capsule
    findings = check_page(capsule.reports / "index.html", numbers)
    try:
        folders = ReportFolder.all_in(capsule).values()
        is_new = any(read_versioned_json(own.provenance_file)[1] > 1 for own in folders)
        if not (is_new or (capsule.reports / INDEX_FACTS).exists()):
            return [*findings, Finding("not checked", "its exports", "of an earlier format")]
        found = list(check_index_files(capsule, outdated_reports(library, files)))
    except (HistodapError, LookupError, ValueError) as error:
        found = [Finding("differs", "the index", f"cannot be verified: {error}")]
    return findings + _listed_or(found, Finding("reproduced", "its page, figures and exports"))


def _listed_or(findings: list[Finding], when_none: Finding | None) -> list[Finding]:
    if len(findings) > _MOST_LISTED:
        rest = findings[_MOST_LISTED:]
        status: Status = (
            "differs" if any(finding.is_failure for finding in rest) else rest[0].status
        )
        return [*findings[:_MOST_LISTED], Finding(status, f"and {len(rest):,} more")]
    return findings or ([when_none] if when_none else [])


def _hashes(folder: ReportFolder) -> list[Finding]:
    outputs, problems = folder.provenance["outputs"], []
    for name, sha256 in outputs.items():
        path = folder.path / name
        if not path.is_file() or file_digest(path) != sha256:
            detail = (
                "its checksum is not the one in provenance.json" if path.exists() else "missing"
            )
            problems.append(Finding("differs", display_path(path), detail))
    key = folder.path / KEY_FILE
    if folder.is_pseudonymised and key.exists() and not folder.pseudonyms:
        detail = "it is damaged, or of another run; `histodap run` writes it again"
        problems.append(Finding("differs", display_path(key), detail))
    return _listed_or(problems, Finding("reproduced", f"checksums of {len(outputs)} files"))


def _as_in_version_1(stored: Numbers, numbers: Numbers) -> dict[str, Value]:
    """It had another word for an external set."""
    return {
        place: stored[place] if (value, stored.get(place)) == ("external", "elsewhere") else value
        for place, value in numbers.items()
    }


def _tables(folder: ReportFolder, stored: Numbers, numbers: Numbers) -> list[Finding]:
    stored = {place: value for place, value in stored.items() if not place.endswith("/sentence")}
    columns = {(place.partition("/")[0], place.rpartition("/")[2]) for place in stored}
    dropped = [
        p
        for p in numbers.keys() - stored.keys()
        if (p.partition("/")[0], p.rpartition("/")[2]) in columns
    ]
    problems = [
        Finding(
            "differs",
            display_path(folder.table_file(place.partition("/")[0])),
            f"{place} is {text_of(stored.get(place))}, "
            f"and the predictions give {text_of(numbers.get(place))}",
        )
        for place in [*stored, *sorted(dropped)]
        if not same(stored.get(place), numbers.get(place), STORED_PRECISION * 0.6)
    ]
    return _listed_or(
        problems,
        Finding(
            "reproduced", f"{len(stored):,} values in the tables", "recomputed from the predictions"
        ),
    )


def check_page(page: Path, numbers: Numbers) -> list[Finding]:
    if not page.is_file():
        return [Finding("differs", display_path(page), "missing")]
    printed = [
        (unescape(place), unescape(text))
        for place, text in _ON_A_PAGE.findall(page.read_text(encoding="utf-8"))
    ]
    problems = [
        Finding(
            "differs",
            display_path(page),
            f"{place} reads {text}, and the predictions give {text_of(numbers.get(place))}",
        )
        for place, text in dict.fromkeys(printed)
        if not _prints_as(numbers.get(place), text)
    ]
    return _listed_or(problems, Finding("reproduced", f"{len(printed):,} values in {page.name}"))


def _prints_as(value: Value, text: str) -> bool:
    if text == f"<{SMALLEST_PRINTED_P}":
        return isinstance(value, float) and value < SMALLEST_PRINTED_P
    digits = text.replace("−", "-").replace(",", "").removesuffix("%")
    if not isinstance(value, float) or not re.fullmatch(r"-?\d+(\.\d+)?", digits):
        return text == (value if value is not None else "–")
    scale = 100 if text.endswith("%") else 1
    half_a_digit = 0.5 / 10 ** len(digits.partition(".")[2])
    return same(float(digits), value * scale, half_a_digit + STORED_PRECISION * scale)


def _code(folder: ReportFolder) -> Iterator[Finding]:
    changed = dict.fromkeys(
        stage["kind"]
        for stage in folder.provenance["stages"].values()
        if stage["code"] != get_stage_code(stage["kind"])
    )
    if changed:
        yield Finding("notice", "code", f"has changed since, in: {', '.join(changed)}")


def _libraries(folder: ReportFolder) -> Iterator[Finding]:
    used = {own for stage in folder.environments for own in folder.libraries(stage).items()}
    changes = [
        f"{name} {then} is now {now or 'absent'}"
        for name, then in sorted(used)
        if (now := installed_version(name)) is None
        or now.partition("+")[0] != then.partition("+")[0]
    ]
    if changes:
        yield Finding("notice", "libraries", "; ".join(changes))
