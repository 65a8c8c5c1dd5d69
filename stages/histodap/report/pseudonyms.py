"""Pseudonyms for the ids and file names in a report, and the key that restores them.

A pseudonym is the rank of its id, spelled in letters. Splits and resamples depend only on the
order of the ids, so a pseudonymised record gives the same numbers, and `verify` can derive its
splits again without the key.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from histodap.storage.parquet import read_table, write_table

KEY_FILE = "pseudonyms.parquet"
KIND_BY_COLUMN = {
    "tile": "sample",
    "copy": "sample",
    "slide": "slide",
    "donor": "donor",
    "file": "file",
    "name": "file",
}
"""The columns of a record that hold identifiers."""
# No digits, which a reader would take for a patient's number, and no vowels, which spell words.
_LETTERS = np.array(list("BCDFGHJKLMNPQRSTVWXZ"))
_MIN_LETTER_COUNT = 3


@dataclass(frozen=True)
class Pseudonyms:
    key: pd.DataFrame
    """A row per identifier: its `kind`, its `id` and its `pseudonym`."""

    @classmethod
    def create(cls, frames: Iterable[pd.DataFrame]) -> Self:
        """A pseudonym for every identifier in `frames`."""
        ids_by_kind: dict[str, set[str]] = {kind: set() for kind in KIND_BY_COLUMN.values()}
        for frame in frames:
            for column in KIND_BY_COLUMN.keys() & set(frame):
                ids_by_kind[KIND_BY_COLUMN[column]].update(frame[column].dropna().unique())
        parts = [
            pd.DataFrame({"kind": kind, "id": sorted(ids), "pseudonym": _spell(kind, len(ids))})
            for kind, ids in ids_by_kind.items()
        ]
        return cls(pd.concat(parts, ignore_index=True).astype("str"))

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(read_table(path))

    def write(self, path: Path) -> None:
        write_table(path, self.key)

    def get_mapping(self, column: str, source: str = "id", target: str = "pseudonym") -> pd.Series:
        """From `source` to `target`, for the identifiers in the record's `column`."""
        return self.key[self.key.kind == KIND_BY_COLUMN[column]].set_index(source)[target]

    def hide(self, frame: pd.DataFrame) -> pd.DataFrame:
        """`frame` with pseudonyms. An identifier that the key lacks becomes missing."""
        columns = KIND_BY_COLUMN.keys() & set(frame)
        return frame.assign(
            **{name: frame[name].map(self.get_mapping(name)).astype("str") for name in columns}
        )

    def restore(self, frame: pd.DataFrame) -> pd.DataFrame:
        """`frame` with real identifiers. A pseudonym that the key lacks is kept."""
        restored: Mapping[str, pd.Series] = {
            name: frame[name].map(self.get_mapping(name, "pseudonym", "id")).astype("str")
            for name in KIND_BY_COLUMN.keys() & set(frame)
        }
        return frame.assign(**{name: ids.fillna(frame[name]) for name, ids in restored.items()})


def _spell(kind: str, count: int) -> list[str]:
    """`count` pseudonyms of one length, in ascending order."""
    letter_count = _MIN_LETTER_COUNT
    while len(_LETTERS) ** letter_count < count:
        letter_count += 1
    digits = np.unravel_index(np.arange(count), (len(_LETTERS),) * letter_count)
    words = _LETTERS[np.stack(digits, axis=1)].view(f"U{letter_count}").ravel()
    return [f"{kind}-{word}" for word in words.tolist()]
