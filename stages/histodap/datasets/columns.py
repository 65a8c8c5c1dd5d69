"""Decides which column of a table plays which role."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from histodap.errors import HistodapError, format_list, suggest
from histodap.spec.dataset import SURVIVAL_COLUMNS, Column, TableSource
from histodap.storage.sheets import Sheet

_OTHER_NAMES = {
    "donor": r"(donor|patient|case|subject|participant)(id|no|nr|number|name|code|barcode)?|pid",
    "slide": r"(slide|wsi)(id|no|nr|number|name)?",
    "site": r"(site|hospital|center|centre)(id|name)?",
    "path": r"(file|image)?path|file(name)?",
    "label": r"labels|class",
    "scanner": r"scanner(id|name|model)?",
    "region": r"(region|roi|annotation|core)(id|name)|roi|annotation|core",
    "fold": r"(k|cv)fold|fold(id|no|nr|number)",
}
_OPTIONS = {"donor": "--donor", "label": "--label", "site": "--site"}
_OPTIONS |= dict.fromkeys(("split", "fold"), "--splits")
BOX = ("x", "y", "width", "height")


@dataclass(frozen=True)
class Columns:
    by_role: dict[str, list[str]]
    """The cells of each column that has a role."""
    headings: dict[str, str]
    """The heading of each role."""
    unused: dict[str, list[str]]
    """The cells of every other column that is not empty, by heading."""

    def take(self, role: str, headings: Sequence[str], cells: list[str]) -> None:
        """Give a role to cells that were made from these unused columns."""
        self.by_role[role], self.headings[role] = cells, ", ".join(headings)
        for heading in headings:
            del self.unused[heading]

    def describe(self) -> list[str]:
        lines = [f"{role}: column {heading!r}" for role, heading in self.headings.items()]
        if self.unused:
            lines.append(f"ignored: {format_list(map(repr, self.unused), 12)}")
        return lines

    def guesses(self, source: TableSource) -> str:
        """For an error message, since a heading that was recognised may mean something else."""
        return "".join(
            f"\nColumn {heading!r} was taken for the {role}; {how_to_name(role)}."
            for role, heading in self.headings.items()
            if role not in source.columns
            and role != "path"
            and role in get_args(Column)
            and heading_key(heading) != "label"
        )


def how_to_name(role: str) -> str:
    option = f"`init {_OPTIONS[role]} COLUMN` or " if role in _OPTIONS else ""
    return f"name another with {option}`columns: {{{role}: COLUMN}}` in the dataset's source"


def heading_key(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.casefold())


def is_heading_of(heading: str, role: str) -> bool:
    return bool(re.fullmatch(f"{role}|{_OTHER_NAMES.get(role, role)}", heading_key(heading)))


def matches(header: Sequence[str], role: Column, source: TableSource) -> list[int]:
    is_guessed = role not in SURVIVAL_COLUMNS and not (role == "label" and source.has_times)
    name = source.columns.get(role, role if is_guessed else None)
    if name is None:
        return []
    keys = [heading_key(heading) for heading in header]
    if role in source.columns:
        exact = [at for at, heading in enumerate(header) if heading == name]
        return exact or [at for at, key in enumerate(keys) if key == heading_key(name)]
    taken = {heading_key(name) for name in source.columns.values() if name}
    # One column may be both the label or the donor and, under its own name, the slide or site.
    if exact := [at for at, key in enumerate(keys) if key == role]:
        return [] if role in taken and role not in ("slide", "site", "path") else exact
    pattern = re.compile(_OTHER_NAMES.get(role, role))
    return [at for at, key in enumerate(keys) if pattern.fullmatch(key) and key not in taken]


def find_heading_index(header: Sequence[str], name: str) -> int:
    keys = [heading_key(heading) for heading in header]
    if keys.count(heading_key(name)) != 1:
        raise HistodapError(f"no single column {name!r}; {suggest(name, header)}")
    return keys.index(heading_key(name))


def has_boxes(sheet: Sheet) -> bool:
    return set(BOX) <= set(map(heading_key, sheet.header))


def find_columns(sheet: Sheet, source: TableSource, place: str) -> Columns:
    positions, twins = dict[str, int](), set[int]()
    for role in get_args(Column):
        found = matches(sheet.header, role, source)
        if role == "region" and not (source.regions or has_boxes(sheet)):
            continue  # more likely an organ's region
        twins.update(found)
        if len({tuple(row[at] for _, row in sheet.rows) for at in found}) > 1:
            raise HistodapError(
                f"{place}: {format_list(repr(sheet.header[at]) for at in found)} could each be the "
                f"{role} column; keep one, or {how_to_name(role).replace('another', 'it')}"
            )
        if found:
            positions[role] = found[0]
        elif name := source.columns.get(role):
            raise HistodapError(f"{place}: no column {name!r}; {suggest(name, sheet.header)}")
    cells = [[row[at] for _, row in sheet.rows] for at in range(len(sheet.header))]
    filled = {
        role: at
        for role, at in positions.items()
        if role in ("path", *source.label_columns) or any(cells[at])
    }
    return Columns(
        {role: cells[at] for role, at in filled.items()},
        {role: sheet.header[at] for role, at in filled.items()},
        {
            heading or f"column {at + 1}": cells[at]
            for at, heading in enumerate(sheet.header)
            if at not in twins and any(cells[at]) and heading_key(heading) not in BOX
        },
    )
