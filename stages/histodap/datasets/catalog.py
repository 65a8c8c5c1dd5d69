"""The index of a set of tiles or feature files, and what became of every listed file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from histodap.datasets.listing import files_of
from histodap.datasets.manifest import ListedFile, Manifest, combined
from histodap.errors import HistodapError, format_problems
from histodap.spec.dataset import Content
from histodap.storage.checksums import file_digest
from histodap.storage.files import display_path
from histodap.storage.parquet import read_facts, read_table, write_table
from histodap.storage.sheets import write_frame

ENCODINGS: dict[Content, str] = {"slides": "rgb", "tiles": "file", "features": "features"}
"""What stored files call each kind of content."""
_ANNOTATIONS = ["slide", "donor", "site", "label", "split", "fold"]
_FACTS = ["scanned_mpp", "tissue_mm2", "unreadable", "pen_share"]


@dataclass
class Outcome:
    """What became of one listed file."""

    problem: str | None = None
    facts: dict[str, Any] = field(default_factory=dict)

    @property
    def is_clean(self) -> bool:
        return not (self.problem or self.facts.get("unreadable"))


class UnusableError(Exception):
    """This one file cannot be used. A stage names all such files together."""


class UnusableFilesError(HistodapError):
    def __init__(self, problems: Mapping[str, str], count: int) -> None:
        self.problems = [f"{path}: {problem}" for path, problem in problems.items()]
        heading = (
            f"{len(problems)} of {count} files cannot be used. Fix them, or set "
            "`skip_unusable: true` in the dataset spec to go on without them"
        )
        super().__init__(format_problems(heading, self.problems))


def outcome_of(file: ListedFile, read: Callable[[ListedFile], dict[str, Any]]) -> Outcome:
    """`read` returns the file's facts, or raises UnusableError."""
    try:
        if not file.path.is_file():
            raise UnusableError("no such file")
        outcome = Outcome(facts=read(file))
    except UnusableError as error:
        # Outcomes are stored and shared, so they must not hold this machine's folders.
        outcome = Outcome(problem=str(error).replace(str(file.path), file.name))
    if file.sha256 and not outcome.is_clean:
        _require_unchanged(file)
    return outcome


def _require_unchanged(file: ListedFile) -> None:
    """A disk or a network that fails for a moment must not shrink the cohort for good."""
    try:
        found = combined({part.name: file_digest(part) for part in files_of([file.path])[0]})
    except OSError as error:
        raise HistodapError(f"{display_path(file.path)}: {error.strerror}") from None
    if found != file.sha256:
        raise HistodapError(f"{display_path(file.path)} changed while it was read; run again")


def refuse_unusable(manifest: Manifest, outcomes: Mapping[str, Outcome]) -> None:
    files = manifest.files  # a path with several regions does not say which
    paths = dict(
        zip(files.name, files.path.mask(files.path.duplicated(False), files.name), strict=True)
    )
    if problems := {paths[name]: own.problem for name, own in outcomes.items() if own.problem}:
        raise UnusableFilesError(problems, len(outcomes))


@dataclass(frozen=True)
class Catalog:
    folder: Path

    @property
    def index_file(self) -> Path:
        return self.folder / "index.parquet"

    @property
    def shards(self) -> Path:
        return self.folder / "shards"

    @property
    def content(self) -> Content:
        encoding = read_facts(self.index_file)["encoding"]
        return next(content for content, own in ENCODINGS.items() if own == encoding)

    @property
    def without_slides(self) -> int:
        return int(read_facts(self.index_file).get("without_slides", 0))

    def index(self, as_categories: Sequence[str] | None = None) -> pd.DataFrame:
        """A row per tile, with its annotations, its file and its place in a shard."""
        return read_table(self.index_file, as_categories=as_categories)

    def files(self) -> pd.DataFrame:
        """The manifest, with each file's number of tiles or its problem."""
        return read_table(self.folder / "files.parquet")

    def write(
        self,
        manifest: Manifest,
        outcomes: Mapping[str, Outcome],
        tiles: pd.DataFrame,
        skip_unusable: bool,
    ) -> None:
        """`tiles` has the columns tile, file, x, y, extent, shard and row."""
        usable = [name for name, outcome in outcomes.items() if not outcome.problem]
        if not (skip_unusable and usable):
            refuse_unusable(manifest, outcomes)
        files = manifest.files.rename(columns={"name": "file"})
        index = tiles.astype(dict.fromkeys(("x", "y", "extent"), "Int64") | {"row": "int64"})
        index = index.merge(files.loc[files.file.isin(usable), ["file", *_ANNOTATIONS]], on="file")
        if (twice := index.tile.duplicated()).any():
            raise HistodapError(f"two tiles have the id {index.tile[twice].iloc[0]}")
        listed = [outcomes.get(row.file) or Outcome(row.excluded) for row in files.itertuples()]
        account = manifest.files.assign(
            tiles=files.file.map(index.file.value_counts()).fillna(0).astype("int64"),
            problem=pd.array([outcome.problem for outcome in listed], "str"),
            **{fact: [outcome.facts.get(fact) for outcome in listed] for fact in _FACTS},
        )
        scanners = pd.Series([outcome.facts.get("scanner") for outcome in listed], dtype="str")
        account["scanner"] = account.get("scanner", scanners).fillna(scanners)
        write_table(self.folder / "files.parquet", account)
        columns = ["name", "slide", "donor", "label", "tiles", *_FACTS, "scanner"]
        summary = account.filter([*columns, "icc_profile", "problem"])
        write_frame(self.folder / "cohort.csv", summary)
        index = index[["tile", *_ANNOTATIONS, "x", "y", "extent", "file", "shard", "row"]]
        facts = {"encoding": ENCODINGS[manifest.content], "without_slides": manifest.without_slides}
        write_table(self.index_file, index, facts)
