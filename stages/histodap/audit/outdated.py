"""Tells a current report from one whose spec or inputs have changed, or gone."""

from collections.abc import Collection, Sequence

from histodap.audit import sources
from histodap.compute.progress import say
from histodap.errors import HistodapError
from histodap.report.folder import ReportFolder
from histodap.spec.library import Library


def outdated_reports(
    library: Library, files: sources.FilesNow | None = None, skip: Collection[str] = ()
) -> dict[str, str]:
    """The reason, for each such report. A crate has no specs to compare with."""
    if not library.capsule.specs("experiments").is_dir():
        return {}
    files = files or sources.FilesNow(library)
    reasons = {
        name: _why_outdated(folder, library, files)
        for name, folder in ReportFolder.all_in(library.capsule).items()
        if name not in skip and folder.provenance_file.exists()
    }
    return {name: reason for name, reason in reasons.items() if reason}


def _why_outdated(folder: ReportFolder, library: Library, files: sources.FilesNow) -> str | None:
    if folder.name not in library.files("experiments"):
        return "its spec has been deleted"
    checks = {
        "its spec has changed": sources.check_specs(folder, library),
        "its inputs have changed": sources.check_inputs(folder, files),
        "its weights have changed": sources.check_weights(folder, library),
    }
    for reason, findings in checks.items():
        try:
            if any(finding.is_failure for finding in findings):
                return reason
        except HistodapError:
            return reason
    return None


def warn_if_outdated(library: Library, name: str) -> None:
    """For a command that uses the report's model."""
    folder = ReportFolder.named(library.capsule, name)
    if reason := _why_outdated(folder, library, sources.FilesNow(library)):
        say(
            f"Warning: the model of {name!r} is out of date, because {reason} since it was "
            "trained. `histodap run` trains it again."
        )


def current_reports(library: Library, names: Sequence[str]) -> list[ReportFolder]:
    """The named reports, which must be current, or else all that are."""
    folders, outdated = ReportFolder.all_in(library.capsule), outdated_reports(library)
    for name, reason in outdated.items():
        if name in names:
            raise HistodapError(f"the report {name!r} is out of date: {reason}")
        if not names:
            say(f"Left out {name}, which is out of date: {reason}.")
    if not (wanted := names or [name for name in folders if name not in outdated]):
        raise HistodapError("there are no current reports; `histodap run` makes them")
    return [ReportFolder.named(library.capsule, name) for name in wanted]
