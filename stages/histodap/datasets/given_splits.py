"""Finds a split that was made elsewhere among a table's columns."""

import re
from collections.abc import Iterable, Mapping, Sequence

from histodap.datasets.columns import Columns, heading_key
from histodap.errors import HistodapError, format_list
from histodap.samples import repeated_fold
from histodap.spec.dataset import TableSource

_SIDES = dict.fromkeys(("train", "training", "val", "valid", "validation"), "train")
_SIDES |= dict.fromkeys(("test", "testing", "holdout", "external"), "test")
TRUE, FALSE = {"true", "1", "yes", "y", "x"}, {"false", "0", "no", "n", ""}
_MOST_FOLDS = 100


def is_side(word: str) -> bool:
    return word.casefold() in _SIDES


def subset_of(word: str) -> str:
    """`train`, `val` or `test`."""
    return "val" if word.casefold().startswith("val") else _SIDES[word.casefold()]


def folds_of(sides: Mapping[str, Sequence[str]]) -> tuple[str, list[str]]:
    """The role and the cells that stand for splits, given each row's side in each, or "".

    A cell is empty for a row that no split uses.
    """
    rows = list(zip(*sides.values(), strict=True))
    if len(sides) == 1:
        return "split", [row[0] for row in rows]
    if all(row.count("test") == 1 and all(row) for row in rows if any(row)):
        return "fold", [list(sides)[row.index("test")] if any(row) else "" for row in rows]
    return "fold", [repeated_fold(row) if any(row) else "" for row in rows]


def sides_of(words: Iterable[str]) -> dict[str, str]:
    """`train` or `test` for each word that names a side.

    Without test rows, the validation rows are what the published score was measured on.
    """
    sides = {word: _SIDES[word.casefold()] for word in set(words) if is_side(word)}
    if "test" in sides.values():
        return sides
    return {word: "test" if word.casefold().startswith("val") else "train" for word in sides}


def settle_split(columns: Columns, source: TableSource) -> None:
    """Give the roles `split` and `fold` to the columns that hold them, or refuse to guess."""
    roles = columns.by_role
    if "fold" in roles and "split" not in roles and holds_sides(roles["fold"]):
        roles["split"], columns.headings["split"] = roles.pop("fold"), columns.headings.pop("fold")
    suspects = {name: own for name, own in columns.unused.items() if _looks_like_split(name, own)}
    if not suspects or {"split", "fold"} & source.columns.keys():
        return
    if not {"split", "fold"} & roles.keys() and (found := _read_layout(suspects)):
        columns.take(found[0], list(suspects), found[1])
        return
    raise HistodapError(
        f"{format_list(map(repr, suspects))} may hold a split, in a layout that histodap cannot "
        f"use. Name one column with `init --splits COLUMN`, or ignore them with `--splits none`; "
        f"in a "
        "dataset's source, that is `columns: {fold: COLUMN}` or `columns: {split: null}`"
    )


def holds_sides(cells: list[str]) -> bool:
    return all(is_side(cell) for cell in set(cells) - {""})


def _side_flagged_by(heading: str, cells: list[str]) -> str | None:
    side = heading_key(heading).removeprefix("is").removesuffix("set")
    return side if is_side(side) and {c.casefold() for c in cells} <= TRUE | FALSE else None


def _looks_like_split(heading: str, cells: list[str]) -> bool:
    values = set(cells)
    names_sides = len(set(sides_of(values).values())) == 2
    is_named_so = re.search(r"fold|split|partition|^cv\d*$", heading_key(heading))
    has_few_values = 2 <= len(values) <= _MOST_FOLDS and not any("." in value for value in values)
    return bool(names_sides or _side_flagged_by(heading, cells) or (is_named_so and has_few_values))


def _read_layout(suspects: dict[str, list[str]]) -> tuple[str, list[str]] | None:
    """The role and its cells, for one column of sides, a column per fold, or a flag per side."""
    if all(map(holds_sides, suspects.values())):
        if len(suspects) == 1:
            return "split", next(iter(suspects.values()))
        words = {heading: sides_of(cells) for heading, cells in suspects.items()}
        return folds_of({h: [words[h].get(c, "") for c in cells] for h, cells in suspects.items()})
    marks = {}
    for heading, cells in suspects.items():
        if not (side := _side_flagged_by(heading, cells)):
            return None
        marks[side] = [cell.casefold() in TRUE for cell in cells]
    rows = list(zip(*marks.values(), strict=True))
    if any(sum(row) != 1 for row in rows):
        return None
    return "split", [list(marks)[row.index(True)] for row in rows]
