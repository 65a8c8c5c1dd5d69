"""The manifest: a row per slide, tile or feature file, with its checksum."""

import json
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Self

import pandas as pd

from histodap.datasets.area import Area
from histodap.datasets.listing import Checksums, Entry, Listing
from histodap.spec.dataset import Content
from histodap.storage.checksums import digest
from histodap.storage.parquet import read_facts, read_table

_ENTRY_COLUMNS = [own.name for own in fields(Entry) if own.name != "place"]
_NUMBERS = {"mpp": "float64", "level0_scale": "float64", "bytes": "int64"}


@dataclass(frozen=True)
class ListedFile:
    name: str
    path: Path
    sha256: str | None = None
    mpp: float | None = None
    level0_scale: float = 1.0
    area: Area = field(default_factory=Area)
    mask: Path | None = None


@dataclass(frozen=True)
class Manifest:
    files: pd.DataFrame
    """The entry columns, `bytes`, `sha256` (empty for a missing file) and `parts`."""
    content: Content
    without_slides: int = 0
    """Patients of the clinical table who have no file."""

    @classmethod
    def of(cls, listing: Listing, checksums: Checksums) -> Self:
        paths = [listing.root / entry.path for entry in listing.entries]
        files = pd.DataFrame(map(vars, listing.entries), columns=_ENTRY_COLUMNS).assign(
            sha256=[combined(parts) for parts in checksums],
            parts=[json.dumps(parts) if len(parts) > 1 else None for parts in checksums],
            bytes=[path.stat().st_size if path.is_file() else 0 for path in paths],
        )
        return cls(
            files.astype({own: _NUMBERS.get(own, "str") for own in files}),
            listing.content,
            listing.without_slides,
        )

    @classmethod
    def read(cls, path: Path) -> Self:
        facts = read_facts(path)
        return cls(read_table(path), facts["content"], facts.get("without_slides", 0))

    def to_read(self, root: Path) -> list[ListedFile]:
        """The files that take part."""
        files = self.files[self.files.excluded.isna()]
        rows = files.astype(object).where(files.notna(), None).itertuples()
        listed = []
        for row in rows:
            area = Area.of(getattr(row, "area", None))
            facts = row.sha256, row.mpp, row.level0_scale, area
            listed.append(
                ListedFile(
                    row.name, root / row.path, *facts, root / area.mask if area.mask else None
                )
            )
        return listed


def combined(parts: dict[str, str]) -> str | None:
    """One checksum for a slide, however many files it has."""
    return digest(parts) if len(parts) > 1 else next(iter(parts.values()), None)
