"""The dataset spec that `histodap init` writes for a user's tables and folders."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from histodap.datasets.listing import Listing
from histodap.datasets.sources import DataSource
from histodap.datasets.table import NO_FILE, has_column
from histodap.errors import HistodapError
from histodap.spec.dataset import SURVIVAL_COLUMNS, Dataset, Tiling
from histodap.storage.capsule import Capsule
from histodap.storage.files import display_path
from histodap.validation import validate_arguments

_NO_COLUMN = ("none", "unknown")

Places = Mapping[str, Path]
"""By the key of a table source, such as `path` or `clinical`."""


@dataclass(frozen=True)
class TableOptions:
    """What the user said of their columns."""

    columns: Mapping[str, str] = field(default_factory=dict)
    """The heading of each role, or `none`."""
    words: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Other keys of the source, such as `missing` and `covariates`."""
    keep_normal_slides: bool = False

    def source_keys(self, places: Places, is_external: bool) -> dict[str, Any]:
        """A second cohort may have its own headings, so it takes only those that it has."""
        tables = [places[key] for key in ("path", "clinical") if key in places]

        def applies(heading: str) -> bool:
            return not is_external or any(has_column(table, heading) for table in tables)

        columns: dict[str, str | None] = {}
        for role, heading in self.columns.items():
            if heading.lower() not in _NO_COLUMN:
                if role in SURVIVAL_COLUMNS or applies(heading):
                    columns[role] = heading
            elif not (is_external and role == "donor" and heading.lower() == "none"):
                columns[role] = None
        if "fold" in columns:
            columns["split"] = None
        keys = {"columns": columns} | {key: list(own) for key, own in self.words.items()}
        for key in ("covariates", "categorical", "fallback_times"):
            keys[key] = list(filter(applies, self.words.get(key, ())))
        return {key: value for key, value in keys.items() if value}


@dataclass(frozen=True)
class NewDataset:
    spec: dict[str, Any]
    link: Path | None
    """The table's folder for local.yaml, where the spec must not name it."""
    shortcuts: dict[str, Path]
    """Symbolic links to make under inputs/, for its other places."""
    listing: Listing


def new_dataset(capsule: Capsule, name: str, places: Places, options: TableOptions) -> NewDataset:
    places = {key: _existing(path) for key, path in places.items()}
    source: dict[str, Any] = {"kind": "table"} | {key: str(path) for key, path in places.items()}
    has_class_folders = places.keys() == {"files"} or places.get("path", Path(os.devnull)).is_dir()
    if has_class_folders:
        [folder, *others] = places.values()
        if others or any(own.lower() not in _NO_COLUMN for own in options.columns.values()):
            raise HistodapError(
                f"{display_path(folder)} is a folder, so it has no columns to name. Give a folder "
                "of files with `--files`, and their labels with `--clinical` or `--table`"
            )
        source, places = {"kind": "folders", "path": str(folder)}, {"path": folder}
    else:
        source |= options.source_keys(places, is_external=name != "main")
    if options.keep_normal_slides:
        source["keep_normal_slides"] = True
    if {"path", "files"} <= places.keys():
        source["skip_absent"] = True
    spec: dict[str, Any] = {"source": source}
    if options.columns.get("donor", "").lower() == "none":
        spec["one_slide_per_donor"] = True
    listing = DataSource(capsule, name, validate_arguments(Dataset, spec), None).listing()
    # A file that goes missing later must stop the run. The spec gets a count, since git stages it.
    if absent_count := sum(entry.excluded == NO_FILE for entry in listing.entries):
        source["max_absent"] = absent_count
    else:
        source.pop("skip_absent", None)
    if "clinical" in places and "path" not in places:
        source["max_absent"] = listing.without_slides
    spec["content"] = listing.content
    if listing.content == "slides":
        spec["tiles"] = Tiling().model_dump(include={"size", "mpp", "min_tissue"})
    if listing.content == "features":
        spec["pool"] = "tile"
    link, shortcuts = None, {}
    for key, path in places.items():
        if _lie_together(capsule.root, path):
            source[key] = Path(os.path.relpath(path, capsule.root)).as_posix()
        elif key == "path":
            source[key] = f"inputs/{name}" if path.is_dir() else f"inputs/{path.name}"
            link = path if path.is_dir() else path.parent
        else:
            source[key] = f"inputs/{name}-{key}{'' if path.is_dir() else path.suffix}"
            shortcuts[source[key]] = path
    return NewDataset(spec, link, shortcuts, listing)


def _existing(path: Path) -> Path:
    path = path.absolute()
    if not path.exists():
        raise HistodapError(f"{display_path(path)}: no such file")
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def _lie_together(capsule: Path, table: Path) -> bool:
    """Whether a relative path between them is short, and names nobody's home folder."""
    common, home = Path(os.path.commonpath([capsule, table])), Path.home().resolve()
    passes_a_home = common in home.parents and table.is_relative_to(home)
    is_a_root = len(common.parts) == 1 or common.name in ("home", "Users")
    return len(capsule.relative_to(common).parts) <= 2 and not passes_a_home and not is_a_root
