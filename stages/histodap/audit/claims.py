"""Compares published numbers with a capsule's, and writes a claims file from results."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from histodap.audit.findings import Finding, Status, same, text_of
from histodap.errors import HistodapError, suggest
from histodap.report.folder import ReportFolder, Value, cells
from histodap.report.pages import TEST_SETS
from histodap.spec.claims import Claims
from histodap.spec.document import Document
from histodap.spec.library import Library
from histodap.storage.files import display_path, write_text

_WORTH_CLAIMING = [
    metric + side
    for metric in ("mcc", "acc", "cindex", "pearson", "r2")
    for side in ("", "_internal", "_external")
]


def load_claims(library: Library, name_or_path: str) -> Claims:
    path = Path(name_or_path)
    is_path = path.suffix.lower() in (".yaml", ".yml") or path.is_file()
    document = Document.read(path) if is_path else library.document("claims", name_or_path)
    return document.validated(Claims.model_validate)


def experiments_in(claims: Claims) -> list[str]:
    return list(dict.fromkeys(claim.number.partition("/")[0] for claim in claims.claims))


def judge(
    claims: Claims,
    numbers: Mapping[str, Mapping[str, Value]],
    unchecked: Mapping[str, Mapping[str, Value]],
) -> Iterator[Finding]:
    """`numbers` holds the recomputed values of each experiment that has a report.

    `unchecked` holds the stored values that only an earlier release can recompute.
    """
    for claim in claims.claims:
        experiment, _, place = claim.number.partition("/")
        tolerance = claims.tolerance if claim.tolerance is None else claim.tolerance
        stated = f"{claim.source} gives {claim.value:g} ± {tolerance:g}"
        found = numbers.get(experiment, {}).get(place)
        if experiment not in numbers:
            yield Finding("not run", claim.number, stated)
        elif (stored := unchecked[experiment].get(place)) is not None:
            is_same = same(stored, claim.value, tolerance)
            detail = f"{stated}; the report has {text_of(stored)}, by a method that has changed"
            yield Finding("not checked" if is_same else "differs", claim.number, detail, is_same)
        elif found is None:
            hint = suggest(
                place,
                [own for own in numbers[experiment] if own.startswith(place.partition("/")[0])][
                    :200
                ],
            )
            yield Finding(
                "not run",
                claim.number,
                f"{stated}; the report has no such number"
                + (
                    f" ({hint})"
                    if hint.startswith("did") and place not in numbers[experiment]
                    else ""
                ),
            )
        else:
            status: Status = "reproduced" if same(found, claim.value, tolerance) else "differs"
            yield Finding(status, claim.number, f"{stated}; found {text_of(found)}")


def write_claims(target: Path, folders: Sequence[ReportFolder], tolerance: float) -> int:
    if target.exists():
        raise HistodapError(f"{display_path(target)} already exists; claims are never overwritten")
    claims = [
        {
            "number": f"{folder.name}/{place}",
            "value": round(value, 4),
            "source": f"reports/{folder.name}/results.csv"
            + (f", {TEST_SETS[folder.test_set]}" if place.endswith("_external") else ""),
        }
        for folder in folders
        for place, value in cells({"results": folder.table("results")})
        if place.rpartition("/")[2] in _WORTH_CLAIMING and isinstance(value, float)
    ]
    lines = [
        "# yaml-language-server: $schema=../schema/claims.json",
        "publication: This capsule's own reports",
    ]
    lines += [f"tolerance: {tolerance}", "claims:"]
    lines += [
        "  - {" + ", ".join(f"{key}: {json.dumps(value)}" for key, value in claim.items()) + "}"
        for claim in claims
    ]
    write_text(target, "\n".join(lines) + "\n")
    return len(claims)
