"""One interface over every kind of source. Heavy ones are imported only when used."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from histodap.datasets import folders, table
from histodap.datasets.donors import with_donors
from histodap.datasets.listing import Checksums, Entry, Listing, make_listing
from histodap.datasets.sample_types import apply_sample_types
from histodap.errors import AbsentError, HistodapError
from histodap.spec.dataset import (
    SOURCE_PATHS,
    ArchiveSource,
    Dataset,
    FolderSource,
    GtexSource,
    KimiaSource,
    SyntheticSource,
    TableSource,
)
from histodap.spec.library import Library
from histodap.storage.capsule import Capsule
from histodap.storage.checksums import cached_digests, digest
from histodap.storage.files import display_path
from histodap.storage.versions import get_algorithm_id


@dataclass(frozen=True)
class DataSource:
    """A dataset's source as seen from this machine."""

    capsule: Capsule
    name: str
    dataset: Dataset
    link: Path | None
    """A folder that stands in for the source."""

    @classmethod
    def of(cls, library: Library, name: str) -> Self:
        return cls(library.capsule, name, library.dataset(name), library.links.get(name))

    @property
    def is_users(self) -> bool:
        """Whether the files are the user's own, which may change and are never written to."""
        source = self.dataset.source
        linked_archive = isinstance(source, ArchiveSource) and self.link is not None
        return linked_archive or isinstance(source, TableSource | FolderSource)

    def listing(self) -> Listing:
        """The files, downloaded or drawn first where that is needed."""
        source = self.dataset.source
        match source:
            case TableSource():
                return table.read_listing(self._table_paths(source), self.dataset)
            case FolderSource():
                root = self.link or self._located(source.path)
                listing = self._listed(root, *folders.list_folder(root, source))
                return apply_sample_types(listing, source.keep_normal_slides)
            case ArchiveSource():
                return self._archive(source)
            case GtexSource():
                from histodap.datasets import gtex

                files = gtex.plan_files(source, self.dataset.tiles.mpp, self.capsule, self.link)
                root = self.stored_root()
                gtex.download(source, files, self.capsule, root, linked=self.link is not None)
                return make_listing(root, gtex.entries(source, files), "slides", self.name)
            case KimiaSource():
                from histodap.datasets import kimia

                root = self.stored_root()
                kimia.unpack(self._located(source.path), root)
                return make_listing(
                    root, kimia.entries(self._located(source.path)), "tiles", self.name
                )
            case SyntheticSource():
                from histodap.datasets import synthetic

                root = self.stored_root()
                synthetic.draw_missing(source, root)
                return make_listing(root, synthetic.entries(source), "slides", self.name)

    def stored_root(self) -> Path:
        """Where the store keeps a source's files, whether or not it has them."""
        source, store = self.dataset.source, self.capsule.store
        match source:
            case ArchiveSource():
                return (
                    store / "archives" / source.checksum.partition(":")[2] / "files" / source.folder
                )
            case KimiaSource():
                return store / "kimia24" / self._kimia_checksum(source)[:16]
            case GtexSource():
                return store / "gtex" / "slides"
        drawing = digest([source.model_dump(), get_algorithm_id("synthetic slides")])
        return store / "synthetic" / drawing[:16]

    def preview(self) -> tuple[Listing | None, int | None]:
        """What can be listed without long work, and how many bytes are still to download."""
        source = self.dataset.source
        if self.is_users:
            return self.listing(), 0
        match source:
            case GtexSource():
                from histodap.datasets import gtex

                files = gtex.plan_files(source, self.dataset.tiles.mpp, self.capsule, self.link)
                entries = gtex.entries(source, files)
                return make_listing(Path(), entries, "slides", self.name), gtex.missing_bytes(files)
            case KimiaSource():
                from histodap.datasets import kimia

                entries = kimia.entries(self._located(source.path))
                return make_listing(Path(), entries, "tiles", self.name), 0
            case ArchiveSource():
                fetched = self.stored_root().exists()
                return (self.listing(), 0) if fetched else (None, source.bytes)
        from histodap.datasets import synthetic

        assert isinstance(source, SyntheticSource)
        return make_listing(Path(), synthetic.entries(source), "slides", self.name), 0

    def fingerprint(self, listing: Listing | None, checksums: Checksums) -> str | None:
        """Changes whenever the user's files do. `listing` is theirs, or None if there are none."""
        source = self.dataset.source
        if isinstance(source, KimiaSource):
            return self._kimia_checksum(source)
        if listing is None:
            return source.files_sha256 if isinstance(source, ArchiveSource) else None
        if isinstance(source, ArchiveSource):
            return self.require_pinned(listing, checksums)
        rows = [vars(entry) | {"place": ""} for entry in listing.entries]
        return digest([rows, [list(parts.values()) for parts in checksums]])

    def require_pinned(self, listing: Listing, checksums: Checksums) -> str:
        """The digest of an archive's chosen files, which must be the spec's if it has one."""
        source = self.dataset.source
        assert isinstance(source, ArchiveSource)
        found = digest({e.path: parts for e, parts in zip(listing.entries, checksums, strict=True)})
        if source.files_sha256 not in (None, found):
            raise HistodapError(
                f"{display_path(listing.root)} does not hold the files that dataset {self.name!r} "
                f"pins: its {len(checksums):,} chosen files give files_sha256 {found}"
            )
        return found

    def _archive(self, source: ArchiveSource) -> Listing:
        if self.link:
            inner = self.link / source.folder
            root = inner if inner.is_dir() else self.link
            entries = folders.choose(folders.walk(root), source, display_path(root))
        else:
            from histodap.datasets.archive import unpack

            root = self.stored_root()
            entries = unpack(source, self.capsule.store / "archives", root)
        return self._listed(root, [replace(entry, origin=source.url) for entry in entries], [])

    def _kimia_checksum(self, source: KimiaSource) -> str:
        path = self._located(source.path)
        return cached_digests([path], self.capsule.checksum_cache)[path]

    def _listed(self, root: Path, entries: list[Entry], notes: list[str]) -> Listing:
        listing = make_listing(root, entries, self.dataset.content, display_path(root))
        roles = ["label: the class folders"]
        if any(entry.split or entry.fold for entry in entries):
            roles.append("split: as the folders give it")
        try:
            return with_donors(
                replace(listing, notes=roles + notes), self.dataset.one_slide_per_donor
            )
        except HistodapError as error:
            raise HistodapError(f"{display_path(root)}: {error}") from None

    def _table_paths(self, source: TableSource) -> dict[str, Path]:
        paths = {"path": self._located(source.path)} if source.path else {}
        for key in SOURCE_PATHS[1:]:
            if written := getattr(source, key):
                own = self.capsule.resolve(written)
                paths[key] = own if own.exists() else self._located(written)
        return paths

    def _located(self, written: str) -> Path:
        path = self.capsule.resolve(written)
        path = self.link / path.name if self.link else path
        if not path.exists():
            raise AbsentError(
                f"dataset {self.name!r}: {display_path(path)} does not exist; put it there, "
                f"or run `histodap link {self.name} FOLDER`"
            )
        return path
