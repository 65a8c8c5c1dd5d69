"""The download stage, and finding a manifest's files again later."""

from pathlib import Path

from histodap.compute.progress import say
from histodap.datasets.listing import Checksums, Listing
from histodap.datasets.manifest import Manifest
from histodap.datasets.snapshot import Snapshot, source_digest, take_snapshot
from histodap.datasets.sources import DataSource
from histodap.errors import raise_if_any
from histodap.spec.dataset import ArchiveSource
from histodap.storage.parquet import write_table


def make_manifest(source: DataSource, snapshot: Snapshot | None = None) -> tuple[Path, Manifest]:
    """The folder that the files are in, and their manifest as of now."""
    listing, checksums = _current_files(source, snapshot)
    if isinstance(source.dataset.source, ArchiveSource):
        source.require_pinned(listing, checksums)
    return listing.root, Manifest.of(listing, checksums)


def build_manifest(source: DataSource) -> None:
    snapshot = take_snapshot(source)
    for line in snapshot.listing.describe_exclusions() if snapshot.listing else ():
        say(f"Dataset {source.name!r}, {line}")
    _, manifest = make_manifest(source, snapshot)
    facts = {"source": source_digest(source), "fingerprint": snapshot.fingerprint}
    path = source.capsule.manifest(source.name)
    write_table(
        path,
        manifest.files,
        facts | {"content": manifest.content, "without_slides": manifest.without_slides},
    )


def _current_files(
    source: DataSource, snapshot: Snapshot | None = None
) -> tuple[Listing, Checksums]:
    """After downloading or drawing them where that is needed."""
    snapshot = snapshot or take_snapshot(source)
    listing = snapshot.listing or source.listing()
    return listing, snapshot.checksums or listing.checksums(source.capsule.checksum_cache)


def locate(source: DataSource, manifest: Manifest) -> Path:
    """The folder with the manifest's files, after restoring any that the store has lost."""
    root, changed = _changed(source, manifest)
    if changed and not source.is_users:
        for path in changed:
            (root / path).unlink(missing_ok=True)
        root, changed = _changed(source, manifest)
    raise_if_any(f"Files of dataset {source.name!r} are not the ones in its manifest", changed)
    return root


def _changed(source: DataSource, manifest: Manifest) -> tuple[Path, list[str]]:
    listing, checksums = _current_files(source)
    now = Manifest.of(listing, checksums)
    found, expected = (
        set(zip(own.files.path, own.files.sha256.fillna(""), strict=True))
        for own in (now, manifest)
    )
    return listing.root, sorted(path for path, _ in expected - found)
