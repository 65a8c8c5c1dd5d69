"""Reads published splits: CLAM's lists and flags, Patho-Bench's columns, or a column of folds."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from histodap.datasets.columns import find_columns, heading_key, is_heading_of
from histodap.datasets.donors import patient_in
from histodap.datasets.given_splits import FALSE, TRUE, holds_sides, is_side, subset_of
from histodap.datasets.ids import id_key, whole_number
from histodap.datasets.listing import MAX_FILES, is_litter
from histodap.datasets.missing import is_placeholder
from histodap.errors import HistodapError, format_list
from histodap.spec.dataset import SURVIVAL_COLUMNS, TableSource
from histodap.storage.files import display_path
from histodap.storage.sheets import TABLE_SUFFIXES, Sheet, read_sheet

MAX_SPLITS = 100
_NAMES_A_SPLIT = re.compile(r"(k|cv)?(fold|split|partition|subset|set)(id|no|nr|number)?\d*|cv\d*")
_ANY_ID = re.compile(r"(sample|image)?(id|name)|sample|image|barcode")

Split = dict[str, list[str]]
"""The ids of `train`, `val` and `test`, as far as it has them."""


@dataclass
class PublishedSplits:
    splits: dict[str, Split] = field(default_factory=dict)
    """By name, which is the fold's number where it has one."""
    facts: dict[str, dict[str, str]] = field(default_factory=dict)
    """The `donor`, `site` and `label` of each id, where the files state them."""
    files: list[Path] = field(default_factory=list)
    headings: dict[str, str] = field(default_factory=dict)
    """Of the columns that gave the `id` and the `donor`."""


def tested_subset(split: Split) -> str:
    """Without test ids, the validation ids are what the published score was measured on."""
    return "test" if split.get("test") else "val"


def in_natural_order(text: str) -> list[str | int]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d{1,18})", text)]


def fold_name(text: str) -> str:
    numbers = re.findall(r"\d+", whole_number(text))
    return numbers[0].lstrip("0") or "0" if len(numbers) == 1 else text


def read_splits(path: Path, source: TableSource) -> PublishedSplits:
    files = [path]
    if path.is_dir():
        files = [own for own in path.iterdir() if own.suffix.lower() in TABLE_SUFFIXES]
        # CLAM's descriptors hold counts only.
        files = [f for f in files if not is_litter(f.name) and "_descriptor" not in f.stem.lower()]
    found, origins = PublishedSplits(files=sorted(files)), dict[str, Path]()
    for file in sorted(files):
        for column, split in _read_file(file, source, found).items():
            name = fold_name(column or re.sub("(?i)_bool$", "", file.stem))
            if not (split.get("train") and split.get(tested_subset(split))):
                raise HistodapError(
                    f"{display_path(file)}: a split needs ids to train and to test on"
                )
            first = found.splits.setdefault(name, split)
            if origins.setdefault(name, file) != file and _as_sets(first) != _as_sets(split):
                raise HistodapError(
                    f"{display_path(origins[name])} and {file.name} give different splits {name!r}"
                )
            if len(found.splits) > MAX_SPLITS:
                raise HistodapError(f"{display_path(file)}: more than {MAX_SPLITS} splits")
    if not found.splits:
        raise HistodapError(f"{display_path(path)} holds no split")
    found.splits = {name: found.splits[name] for name in sorted(found.splits, key=in_natural_order)}
    return found


def _as_sets(split: Split) -> dict[str, set[str]]:
    return {subset: set(map(id_key, ids)) for subset, ids in split.items() if ids}


def _read_file(path: Path, source: TableSource, found: PublishedSplits) -> dict[str, Split]:
    """By the name of each split, which is empty for a file that holds one."""

    def names_id(cell: str) -> bool:
        is_known = any(is_heading_of(cell, role) for role in ("path", "slide", "donor"))
        return (
            is_known
            or cell == source.columns.get("donor")
            or bool(_ANY_ID.fullmatch(heading_key(cell)))
        )

    def is_header(cells: Sequence[str]) -> bool:
        has_splits = any(_NAMES_A_SPLIT.fullmatch(heading_key(cell)) for cell in cells)
        has_sides = len({subset_of(cell) for cell in cells if is_side(cell)}) > 1
        return has_sides or (has_splits and any(map(names_id, cells)))

    wanted = "the columns 'train' and 'test' or 'val', or an id and a 'split' or 'fold'"
    sheet = read_sheet(path, is_header, wanted)
    if len(sheet.rows) > MAX_FILES:
        raise HistodapError(f"{display_path(path)}: more than {MAX_FILES:,} rows")
    sides = {at: subset_of(cell) for at, cell in enumerate(sheet.header) if is_side(cell)}
    cells = {at: [row[at] for _, row in sheet.rows] for at in range(len(sheet.header))}
    flags = {at: [whole_number(cell).casefold() for cell in cells[at]] for at in sides}
    are_flags = all({*own} <= TRUE | FALSE for own in flags.values())
    if len(sides) > 1 and not are_flags:
        return {"": _lists(path, sheet, sides)}
    ids = _ids(path, sheet, source, found)
    if len(sides) > 1:
        split: Split = defaultdict(list)
        for at, subset in sides.items():
            split[subset] += [own for own, flag in zip(ids, flags[at], strict=True) if flag in TRUE]
        return {"": dict(split)}
    named = {sheet.header[at]: own for at, own in cells.items()}
    named = {h: own for h, own in named.items() if _NAMES_A_SPLIT.fullmatch(heading_key(h))}
    return _columns(path, sheet, ids, named)


def _lists(path: Path, sheet: Sheet, sides: dict[int, str]) -> Split:
    split: Split = defaultdict(list)
    for line, cells in sheet.rows:
        for at, subset in sides.items():
            if cells[at].casefold() in ("true", "false") or re.search(r"[\0-\x1f]", cells[at]):
                raise HistodapError(f"{display_path(path)}:{line}: {cells[at]!r} is not an id")
            if cells[at].casefold() not in ("", "nan"):
                split[subset].append(whole_number(cells[at]))
    return dict(split)


def _ids(path: Path, sheet: Sheet, source: TableSource, found: PublishedSplits) -> list[str]:
    """Each row's finest id. What else the row says of it goes into `found`."""
    keys = set(map(heading_key, sheet.header))
    named = {role: own for role, own in source.columns.items() if own and heading_key(own) in keys}
    named = {role: own for role, own in named.items() if role not in SURVIVAL_COLUMNS}
    source = source.model_copy(update={"columns": named | {"split": None, "fold": None}})
    columns = find_columns(sheet, source, display_path(path))
    roles = columns.by_role
    others = [at for at, cell in enumerate(sheet.header) if _ANY_ID.fullmatch(heading_key(cell))]
    id_roles = ("slide", "path") if others else ("slide", "path", "donor")
    if id_role := next((role for role in id_roles if role in roles), None):
        ids = roles[id_role]
        found.headings["id"] = columns.headings[id_role]
    else:
        index = others[0] if others else 0
        ids = [row[index] for _, row in sheet.rows]
        found.headings["id"] = sheet.header[index]
    if "donor" in roles:
        found.headings["donor"] = columns.headings["donor"]
    ids = list(map(whole_number, ids))
    if "" in ids:
        raise HistodapError(f"{display_path(path)}:{sheet.rows[ids.index('')][0]}: the id is empty")
    for role in roles.keys() & {"donor", "site", "label"}:
        facts = found.facts.setdefault(role, {})
        for (line, _), text, cell in zip(sheet.rows, ids, roles[role], strict=True):
            if is_placeholder(value := whole_number(cell)):
                continue
            if role == "donor" and facts.get(text, value).casefold() != value.casefold():
                raise HistodapError(
                    f"{display_path(path)}:{line}: {text!r} has the patients {facts[text]!r} and "
                    f"{value!r}; expected an id that is unique across patients"
                )
            facts[text] = value
    return ids


def _columns(
    path: Path, sheet: Sheet, ids: list[str], named: dict[str, list[str]]
) -> dict[str, Split]:
    """A column of sides for each split, one of folds, or one of each with a row per id and fold."""
    sided = {heading: own for heading, own in named.items() if holds_sides(own)}
    folds = [own for heading, own in named.items() if heading not in sided]
    splits: dict[str, Split] = defaultdict(lambda: defaultdict(list))
    for heading in named.keys() - sided.keys():
        if len(folds) > 1 or len(sided) > 1 or any(map(is_side, named[heading])):
            odd = next(at for at, cell in enumerate(named[heading]) if cell and not is_side(cell))
            raise HistodapError(
                f"{display_path(path)}:{sheet.rows[odd][0]}: {heading} is {named[heading][odd]!r}; "
                "expected train, validation or test"
            )
    for heading, cells in sided.items():
        names = folds[0] if folds else [heading if len(sided) > 1 else ""] * len(ids)
        for own, name, cell in zip(ids, names, cells, strict=True):
            if cell:
                splits[name][subset_of(cell)].append(own)
    if not sided:
        names = list(map(whole_number, folds[0]))
        if odd_names := {name for name in names if not name or name[0] == "-"}:
            raise HistodapError(
                f"{display_path(path)}: {format_list(map(repr, odd_names))} is no fold"
            )
        for name in list(dict.fromkeys(names))[: MAX_SPLITS + 1]:
            for own, its in zip(ids, names, strict=True):
                splits[name]["test" if its == name else "train"].append(own)
    return {name: dict(split) for name, split in splits.items()}


def sides_by_id(split: Split, name: str) -> dict[str, str]:
    """`train` or `test` under each id's key. Validation ids train, unless they are the tested."""
    sides: dict[str, str] = {}
    for subset, ids in split.items():
        side = "test" if subset == tested_subset(split) else "train"
        for own in ids:
            key = patient if (patient := patient_in(own)) and len(own) == len(patient) else own
            if sides.setdefault(id_key(key), side) != side:
                raise HistodapError(f"split {name} has {own!r} on both sides")
    return sides
