"""The user's files as they are now or, on a machine without them, as `dvc pull` brought them."""

import json
from dataclasses import dataclass

from histodap.compute.progress import say
from histodap.datasets.listing import Checksums, Listing
from histodap.datasets.sources import DataSource
from histodap.errors import AbsentError
from histodap.storage.checksums import digest


@dataclass(frozen=True)
class Snapshot:
    listing: Listing | None
    """None for a source that is downloaded or drawn, and for one whose table is absent."""
    checksums: Checksums
    fingerprint: str | None


def source_digest(source: DataSource) -> str:
    keys = {"source", "content", "one_slide_per_donor"}
    return digest(source.dataset.model_dump(mode="json", include=keys))


def take_snapshot(source: DataSource) -> Snapshot:
    try:
        listing = source.listing() if source.is_users else None
        checksums = listing.checksums(source.capsule.checksum_cache) if listing else []
        if listing and not any(checksums) and _stored_fingerprint(source):
            checksums = _stored_checksums(source, listing)
        return Snapshot(listing, checksums, source.fingerprint(listing, checksums))
    except AbsentError:
        if fingerprint := _stored_fingerprint(source):
            return Snapshot(None, [], fingerprint)
        raise


def _stored_fingerprint(source: DataSource) -> str | None:
    """That of the manifest, if it was made from this very source."""
    from histodap.storage.parquet import read_facts

    path = source.capsule.manifest(source.name)
    facts = read_facts(path) if path.exists() else {}
    if facts.get("source") != source_digest(source):
        return None
    say(f"The files of dataset {source.name!r} are not here, so its stored features are used.")
    return str(facts["fingerprint"])


def _stored_checksums(source: DataSource, listing: Listing) -> Checksums:
    from histodap.storage.parquet import read_table

    files = read_table(source.capsule.manifest(source.name)).dropna(subset="sha256")
    stored = {
        row.path: json.loads(row.parts) if isinstance(row.parts, str) else {"": row.sha256}
        for row in files.itertuples()
    }
    return [{} if entry.excluded else stored.get(entry.path, {}) for entry in listing.entries]
