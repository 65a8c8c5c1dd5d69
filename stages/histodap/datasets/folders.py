"""Class folders as a list of entries."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from histodap.datasets.dicom import is_dicom
from histodap.datasets.given_splits import is_side, sides_of
from histodap.datasets.listing import KNOWN_SUFFIXES, MAX_FILES, Entry, is_litter
from histodap.errors import AbsentError, HistodapError, format_list, raise_if_any
from histodap.spec.dataset import ClassFolders
from histodap.storage.files import display_path

_FOLD = re.compile(r"fold[-_ ]?\d+", re.IGNORECASE)


def walk(root: Path) -> Iterator[str]:
    if not root.is_dir():
        raise AbsentError(f"{display_path(root)}: no such folder")
    visited, count = set(), 0
    for folder, subfolders, files in os.walk(root, followlinks=True):
        path = Path(folder)
        subfolders.sort()
        if path.resolve() in visited or Path(f"{path}.mrxs").exists():
            subfolders.clear()
            continue
        visited.add(path.resolve())
        count += len(files)
        if count > MAX_FILES:
            raise HistodapError(f"{display_path(root)}: more than {MAX_FILES:,} files")
        prefix = PurePosixPath(path.relative_to(root))
        yield from (str(prefix / file) for file in files)


def readable_files(root: Path) -> tuple[list[str], list[str]]:
    """The paths below `root` that are of a kind that histodap reads, and the others."""
    paths = [path for path in walk(root) if not is_litter(path)]
    readable = [path for path in paths if _has_known_suffix(path) or is_dicom(root / path)]
    return readable, sorted(set(paths) - set(readable))


def list_folder(root: Path, rule: ClassFolders) -> tuple[list[Entry], list[str]]:
    """The entries, and a note of any files that were ignored."""
    readable, others = readable_files(root)
    note = f"ignored: {len(others):,} other files, such as {format_list(others, 3)}"
    return _entries(readable, rule, display_path(root)), [note] if others else []


def choose(paths: Iterable[str], rule: ClassFolders, origin: str) -> list[Entry]:
    """The entries that `rule` takes from an archive's paths, going by their names alone."""
    return _entries([p for p in paths if _has_known_suffix(p) and not is_litter(p)], rule, origin)


def _has_known_suffix(path: str) -> bool:
    return PurePosixPath(path).suffix.lower() in KNOWN_SUFFIXES


def _entries(paths: list[str], rule: ClassFolders, origin: str) -> list[Entry]:
    entries, problems = [], []
    taken: Counter[tuple[str | None, str]] = Counter()
    depth = _split_depth(paths, origin) if rule.label == ClassFolders().label else None
    sides = {} if depth is None else sides_of(path.split("/")[depth] for path in paths)
    for path in sorted(map(PurePosixPath, paths), key=lambda path: (path.name, path)):
        folders = list(path.parts)
        given = None if depth is None else folders.pop(depth)
        found = {}
        for column, pattern, text in (
            ("label", rule.label, "/".join(folders)),
            ("slide", rule.slide, str(path)),
            ("donor", rule.donor, str(path)),
        ):
            if pattern and (match := re.search(pattern, text)) and match[1]:
                found[column] = match[1].strip()
            elif pattern:
                problems.append(f"{path}: the {column} pattern {pattern} does not match")
        if problems:
            continue
        slide, label = found.get("slide"), found["label"]
        taken[slide, label] += 1
        if rule.first is None or taken[slide, label] <= rule.first:
            side = sides.get(given or "")
            entry = Entry(str(path), label, str(path), slide=slide, donor=found.get("donor"))
            entries.append(replace(entry, split=side, fold=None if side else given))
    raise_if_any(f"{origin} has files that fit no class folder or pattern", problems)
    return entries


def _split_depth(paths: list[str], origin: str) -> int | None:
    """Which folder names a side or a fold: 0 in `train/CLASS/`, and 1 in `CLASS/train/`."""
    for depth in (0, 1):
        names = {"".join(path.split("/")[:-1][depth : depth + 1]) for path in paths}
        sides = {name for name in names if is_side(name)}
        folds = {name for name in names if _FOLD.fullmatch(name)}
        if names and names in (sides, folds):
            # One such folder is no split, but it is no class either.
            return depth if len(names) > 1 or depth == 0 else None
        if sides or folds:
            raise HistodapError(
                f"{origin}: the folders {format_list(sorted(sides | folds))} look like a split, "
                f"and {format_list(map(repr, sorted(names - sides - folds))) or 'yet they'} do not "
                f"fit one. List the files in a table, or give the source a `label` pattern"
            )
    return None
