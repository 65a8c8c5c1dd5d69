"""Checks the model and the shards that a report was made with, where they are on this machine."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from histodap.audit.findings import Finding
from histodap.errors import HistodapError
from histodap.features.store import FeatureStore
from histodap.report.folder import ReportFolder
from histodap.report.model import reported_model
from histodap.storage.capsule import Capsule
from histodap.storage.checksums import cached_digests
from histodap.storage.files import display_path
from histodap.storage.shards import content_of


def check_model(folder: ReportFolder, capsule: Capsule) -> Iterator[Finding]:
    if folder.provenance["spec"]["kind"] == "sweep":
        return
    analysis_directory = capsule.analysis(folder.name)
    # A clone or a crate never had the model. Where the analysis ran, it has been deleted.
    if not (analysis_directory.exists() or capsule.environment(f"dap-{folder.name}").exists()):
        yield Finding("not checked", "the final model", "absent; `dvc pull` fetches it")
        return
    try:
        reported_model(capsule, folder.name)
    except HistodapError as error:
        yield Finding("differs", display_path(analysis_directory / "model"), str(error))
    else:
        yield Finding("reproduced", "the final model", "it is the report's")


def check_shards(folder: ReportFolder, capsule: Capsule) -> Iterator[Finding]:
    stores = [
        FeatureStore(directory)
        for directory in sorted(capsule.features("").glob("*/*/"))
        if f"features-{directory.parent.name}-{directory.name}" in folder.provenance["stages"]
    ]
    if not stores:
        yield Finding("not checked", "the stored features", "absent; `dvc pull` fetches them")
    for store in stores:
        shard_names = store.facts["shards"]
        yield from _check_directory(store.shards, shard_names.values(), capsule)
        if store.catalog.folder != store.folder and store.catalog.shards.exists():
            yield from _check_directory(store.catalog.shards, shard_names.keys(), capsule)


def _check_directory(directory: Path, names: Iterable[str], capsule: Capsule) -> list[Finding]:
    """A shard's name holds its checksum."""
    paths = [directory / name for name in sorted(set(names))]
    checksums = cached_digests(filter(Path.is_file, paths), capsule.checksum_cache)
    problems = [
        Finding("differs", display_path(path), "damaged" if path in checksums else "missing")
        for path in paths
        if not checksums.get(path, "").startswith(content_of(path.name))
    ]
    subject = f"the {len(paths):,} shards in {display_path(directory)}"
    return problems or [Finding("reproduced", subject, "checksums match")]
