"""`histodap verify`: runs the checks that were asked for, and prints a summary."""

from collections import Counter
from collections.abc import Iterable, Sequence

from histodap.audit.claims import experiments_in, judge, load_claims
from histodap.audit.findings import Finding
from histodap.audit.sources import FilesNow
from histodap.audit.verify import Numbers, verify_index, verify_report
from histodap.errors import HistodapError, format_list, suggest
from histodap.report.folder import ReportFolder, cells
from histodap.spec.library import Library
from histodap.storage.capsule import Capsule

_MOST_SHOWN = 25
_INDEX = ("index.html", "_index")
_LIMITS = (
    "This checks that the reports follow from their predictions, and the splits from the inputs "
    "and the seed.\nOnly `histodap verify --rerun` can show that the predictions, each slide's "
    "tile count and the duplicate search follow from the images."
)


def verify_capsule(
    capsule: Capsule,
    claims_file: str | None,
    only: Sequence[str],
    rerun_tolerance: float | None,
    details: bool = False,
) -> bool:
    """Whether all that was asked for reproduced. A tolerance asks for a rerun."""
    library, folders = Library(capsule), ReportFolder.all_in(capsule)
    sections: dict[str, list[Finding]] = {}

    claims = load_claims(library, claims_file) if claims_file else None
    names = experiments_in(claims) if claims else list(folders)
    for name in only:
        if name not in names:
            raise HistodapError(f"there is nothing to verify for {name!r}; {suggest(name, names)}")
    if not (names := list(only) or names):
        raise HistodapError("there are no reports to verify; `histodap run` makes them")
    numbers: dict[str, Numbers] = {}
    unchecked: dict[str, Numbers] = {}
    files = FilesNow(library)
    for name in (name for name in names if name in folders):
        sections[name], numbers[name], unchecked[name] = verify_report(
            folders[name], library, files
        )
    if not (claims or only) and any((capsule.reports / own).exists() for own in _INDEX):
        everything = {
            f"{name}/{place}": value
            for name, own in [*numbers.items(), *unchecked.items()]
            for place, value in own.items()
        }
        sections["the index"] = verify_index(library, everything, files)
    if rerun_tolerance is not None:
        from histodap.pipeline.rerun import compare, rebuilt

        with rebuilt(library, names) as clean:
            for name in names:
                rerun = ReportFolder(clean.report(name))
                numbers[name] = dict(cells(rerun.tables()))
                unchecked[name] = {}
                if name in folders:
                    sections[f"{name}, rerun"] = [*compare(folders[name], rerun, rerun_tolerance)]
    if claims:
        asked = (
            finding
            for finding in judge(claims, numbers, unchecked)
            if finding.subject.partition("/")[0] in names
        )
        sections[f"{claims.publication} ({claims.kind}). {claims.note}".strip()] = list(asked)
    findings = [finding for own in sections.values() for finding in own]
    passed = not any(finding.is_failure for finding in findings)
    is_partial = any(finding.needs_earlier_release for finding in findings)
    opening = "Partly verified:" if is_partial else "Verified:"
    print(opening if passed else "NOT verified:", _counts(findings))
    for heading, own in sections.items():
        print(f"  {heading}: {_counts(own)}")
        notable = [
            finding for finding in own if finding.is_failure or finding.needs_earlier_release
        ]
        for finding in own if details else notable[:_MOST_SHOWN]:
            print(f"    {finding}")
    if not details:
        for status in ("not checked", "notice"):
            if subjects := dict.fromkeys(
                own.subject
                for own in findings
                if own.status == status and not own.needs_earlier_release
            ):
                print(f"{status.capitalize()}: {format_list(subjects, 4)}")
        print("--details lists every finding.")
    if rerun_tolerance is None:
        print(_LIMITS)
    return passed


def _counts(findings: Iterable[Finding]) -> str:
    counts = Counter(finding.status for finding in findings)
    return ", ".join(f"{count} {status}" for status, count in counts.items())
