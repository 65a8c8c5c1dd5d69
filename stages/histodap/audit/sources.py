"""Compares a report's specs, input files and weights with those in the capsule now."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from histodap.audit.findings import Finding
from histodap.audit.private_inputs import match_by_content, restore_inputs
from histodap.datasets.area import area_digest
from histodap.datasets.listing import Entry, Listing
from histodap.datasets.manifest import Manifest
from histodap.datasets.sources import DataSource
from histodap.errors import AbsentError, HistodapError
from histodap.report.folder import ReportFolder
from histodap.spec.dataset import Dataset, FolderSource, TableSource, Tiling
from histodap.spec.experiment import parse_experiment
from histodap.spec.library import Library
from histodap.spec.public import public_dataset, public_experiment
from histodap.spec.uses import cut_for
from histodap.storage.checksums import cached_digests
from histodap.storage.files import display_path, read_versioned_json
from histodap.storage.parquet import read_table

_SETTLED = ("unit", "heads", "fractions", "holdout", "per_slide", "C")
_PROSE = ("description", "credit")
_OMITTED_IF_EMPTY = {
    name
    for spec in (Dataset, TableSource, FolderSource, Tiling)
    for name, field in spec.model_fields.items()
    if field.exclude_if
}
"""Keys that are only in a resolved spec if the user has set them."""
_ANNOTATIONS = [
    "sha256",
    "label",
    "slide",
    "donor",
    "site",
    "mpp",
    "split",
    "fold",
    "covariates",
    "area",
]


def check_specs(folder: ReportFolder, library: Library) -> Iterator[Finding]:
    provenance = folder.provenance
    wanted = [("experiments", folder.name, provenance["spec"])]
    wanted += [("datasets", name, stated) for name, stated in provenance["datasets"].items()]
    for kind, name, stated in wanted:
        if name not in library.files(kind):
            yield Finding("not checked", f"specs/{kind}/{name}.yaml", "absent")
            continue
        if kind == "experiments":
            now = public_experiment(library.experiment(name))
        else:
            dataset = library.dataset(name)
            now = public_dataset(cut_for(parse_experiment(provenance["spec"]), dataset))
            now["content"] = now["content"] or stated["content"]
        document = library.document(kind, name)
        changes = list(_changes(stated, now, ()))
        if read_versioned_json(folder.provenance_file)[1] == 1:
            # It states defaults that now follow from the cohort.
            changes = [own for own in changes if own[2] is not None or own[0][-1] not in _SETTLED]
        for keys, old, new in changes:
            yield Finding(
                "differs",
                document.place(*keys),
                f"{'.'.join(keys)} is {new!r}, and {folder.name} was made with {old!r}",
            )
        if not changes:
            yield Finding("reproduced", display_path(document.path), "as resolved for the report")


def _changes(
    old: Any, new: Any, keys: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], Any, Any]]:
    """Keys that a later histodap added are passed over, except in the user's own mappings."""
    if (
        isinstance(old, Mapping)
        and isinstance(new, Mapping)
        and keys[-1:] not in (("labels",), ("columns",), ("options",))
    ):
        for key in [*old, *sorted(_OMITTED_IF_EMPTY & (new.keys() - old.keys()))]:
            if key not in _PROSE:
                yield from _changes(old.get(key), new.get(key), (*keys, key))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for before, after in zip(old, new, strict=True):
            yield from _changes(before, after, keys)
    elif old != new:
        yield keys, old, new


class FilesNow:
    """The datasets as one verification finds them. Reports share them, so each is listed once."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._users: dict[str, pd.DataFrame] = {}

    def has_spec(self, name: str) -> bool:
        return name in self._library.files("datasets")

    def of(self, name: str, stated: pd.DataFrame) -> pd.DataFrame:
        """Nothing is downloaded or drawn: what the store lacks is simply absent."""
        origin = DataSource.of(self._library, name)
        if origin.is_users:
            if name not in self._users:
                self._users[name] = _as_found(origin, origin.listing())
            return self._users[name]
        if stated.stored_as.isna().all():  # a pseudonymised report has no paths
            stated = self._read_stored_paths(name)
        entries = [
            Entry(path, "", name=own)
            for own, path in zip(stated.name, stated.stored_as.fillna(""), strict=True)
        ]
        listing = Listing(origin.stored_root(), entries, "tiles")
        return _as_found(origin, listing)[["path", "sha256"]]

    def _read_stored_paths(self, name: str) -> pd.DataFrame:
        manifest = self._library.capsule.manifest(name)
        if not manifest.exists():
            raise AbsentError("they have not been downloaded")
        return Manifest.read(manifest).files.rename(columns={"path": "stored_as"})


def check_inputs(folder: ReportFolder, files: FilesNow) -> Iterator[Finding]:
    version = read_versioned_json(folder.provenance_file)[1]
    for name, stated in read_table(folder.record / "inputs.parquet").groupby("dataset", sort=False):
        subject = f"the {len(stated):,} files of dataset {name}"
        try:
            now = files.of(name, stated)
        except HistodapError as error:
            is_absent = isinstance(error, AbsentError) or not files.has_spec(name)
            yield Finding("not checked" if is_absent else "differs", subject, str(error))
            continue
        if folder.is_pseudonymised:
            pseudonyms = folder.pseudonyms
            if pseudonyms is None:
                # Without the key, only files that were read can be recognised.
                has_absent_files = now.sha256.isna().any()
                stated = stated[stated.sha256.notna()]
                now = now[now.sha256.notna()]
                if has_absent_files and len(now) < len(stated):
                    yield Finding("not checked", subject, f"{len(stated) - len(now):,} are absent")
                    continue
                pseudonyms = match_by_content(stated, now)
            stated = restore_inputs(stated, now, pseudonyms)
        stated = stated.set_index("name")
        present = now[now.sha256.notna()]
        problems = [
            Finding("differs", path, "was not in the dataset")
            for path in now.path[~now.index.isin(stated.index)]
        ]
        problems += [
            Finding("differs", file, f"is no longer in dataset {name}")
            for file in stated.index.difference(now.index)
        ]
        both = present.index.intersection(stated.index)
        columns = [column for column in _ANNOTATIONS if column in now and column in stated]
        if (
            version < 3 and "donor" in now
        ):  # barcodes gave no site, and no donor to a file that was left out
            columns = [own for own in columns if own != "site" or stated.site.notna().any()]
            left_out = stated.index[stated.donor.isna() & stated.sha256.isna()]
            now = now.assign(donor=now.donor.mask(now.index.isin(left_out)))
        for column in columns:
            # A row's label can be compared whether or not its file is here.
            rows = both if column == "sha256" else now.index.intersection(stated.index)
            old, new = (
                frame.loc[rows, column].astype(object).fillna("none") for frame in (stated, now)
            )
            problems += [
                Finding(
                    "differs", now.path[file], f"its {column} is {new[file]}, and was {old[file]}"
                )
                for file in rows[old != new]
            ]
        yield from problems
        if absent := stated.sha256.notna().sum() - len(both):
            yield Finding("not checked", subject, f"{absent:,} are absent")
        elif not problems:
            yield Finding("reproduced", subject, "checksums match")


def _as_found(origin: DataSource, listing: Listing) -> pd.DataFrame:
    now = Manifest.of(listing, listing.checksums(origin.capsule.checksum_cache)).files
    now = now.assign(area=now.area.map(area_digest, "ignore"))
    return now.assign(path=[display_path(listing.root / path) for path in now.path]).set_index(
        "name"
    )


def check_weights(folder: ReportFolder, library: Library) -> Iterator[Finding]:
    """Only a local file can be swapped unnoticed; published weights are named by their checksum."""
    if folder.name not in library.files("experiments"):
        return
    for encoder, stated in zip(
        library.experiment(folder.name).encoders, folder.provenance["encoders"], strict=False
    ):
        if not (encoder.weights and "sha256" in stated):
            continue
        path = library.capsule.resolve(encoder.weights)
        if not path.is_file():
            yield Finding("not checked", display_path(path), "absent")
        elif cached_digests([path], library.capsule.checksum_cache)[path] == stated["sha256"]:
            yield Finding("reproduced", display_path(path), "checksum matches")
        else:
            yield Finding(
                "differs", display_path(path), "not the weights that the report was made with"
            )
