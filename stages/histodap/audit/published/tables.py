"""Reads one file of predictions."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from histodap.audit.published.headings import (
    ID_ROLES,
    Options,
    find_roles,
    is_header,
    places_of,
)
from histodap.audit.published.model_columns import split_by_model
from histodap.audit.published.subsets import (
    SubsetColumn,
    find_subset_column,
    get_subset,
    parse_flag_columns,
    parse_subset_column,
)
from histodap.datasets.columns import find_heading_index
from histodap.datasets.ids import whole_number
from histodap.datasets.split_files import fold_name
from histodap.errors import HistodapError, format_list
from histodap.samples import INTERNAL
from histodap.storage.files import display_path
from histodap.storage.sheets import Sheet, read_sheet, unescaped

SCORE = "score of "


@dataclass
class ModelTable:
    """One model's predictions, as text under their roles."""

    name: str
    rows: pd.DataFrame
    """With `id`, the finest id, and `file` and `line`. A class's score is under SCORE."""
    unit: str
    headings: dict[str, str]
    files: list[Path]
    notes: list[str] = field(default_factory=list)


def each(values: pd.Series, function: Callable[[str], str | None]) -> pd.Series:
    """`function` of each value, called once for each that is distinct."""
    codes, distinct = pd.factorize(values)
    return pd.Series(
        pd.array([*map(function, distinct.tolist()), None], "str")[codes], values.index
    )


def _get_columns(sheet: Sheet) -> list[list[str]]:
    return [[cells[index] for _, cells in sheet.rows] for index in range(len(sheet.header))]


def read_model_tables(
    path: Path, options: Options, table_roles: Collection[str]
) -> list[ModelTable]:
    """A table for each model in the file."""
    expected = "an id, and scores or calls such as 'p_1', 'score' or 'pred' (`--score COLUMN`)"
    sheet = read_sheet(path, lambda cells: is_header(cells, options), expected)
    try:
        if not sheet.rows:
            raise HistodapError("it has no rows")
        columns = _get_columns(sheet)
        subset = _find_subset(sheet.header, columns, options)
        subset_indices = subset.indices if subset else []
        header = [
            "" if index in subset_indices else text for index, text in enumerate(sheet.header)
        ]
        roles, by_class = find_roles(header, columns, options, table_roles)
        if not roles.keys() & set(ID_ROLES):
            raise HistodapError(
                "no column is known to hold an id; it has "
                f"{format_list(map(repr, sheet.header), 30)}. "
                "Name it with `--path COLUMN` or `--donor COLUMN`"
            )
        if options.subset == "none":
            for role in ("fold", "partition"):
                if role in roles and any(map(get_subset, set(columns[roles[role]]))):
                    del roles[role]
        indices = roles | {SCORE + name: index for name, index in by_class.items()}
        rows = pd.DataFrame({role: columns[index] for role, index in indices.items()}, dtype="str")
        headings = {role: header[index] for role, index in indices.items()}
        if subset:
            _add_subset(rows, headings, subset, sheet.header)
            indices = {"partition": subset.indices[0]} | indices
        models = split_by_model(sheet, indices, options)
    except HistodapError as error:
        raise HistodapError(f"{display_path(path)}:{sheet.header_line}: {error}") from None
    rows["line"] = [line for line, _ in sheet.rows]
    used = {*indices.values(), *subset_indices, *models.column_indices}
    ignored = [text for index, text in enumerate(sheet.header) if text and index not in used]
    notes = [f"Ignored: {format_list(map(repr, ignored), 12)}."] if ignored else []
    if models.column_indices:
        names = format_list(repr(sheet.header[index]) for index in models.column_indices)
        notes.insert(0, f"Each value of {names} is a model.")
    return [
        _create_model_table(name, rows.iloc[row_indices], headings, path, list(notes))
        for name, row_indices in models.row_indices.items()
    ]


def _find_subset(
    header: Sequence[str], columns: Sequence[list[str]], options: Options
) -> SubsetColumn | None:
    if options.subset == "none":
        return None
    fold_indices = places_of(header, "fold", options)
    if options.subset:
        index = find_heading_index(header, options.subset)
        flags = parse_flag_columns(header, {index: columns[index]})
        return flags or parse_subset_column(index, columns[index], index in fold_indices)
    if any(INTERNAL in columns[index] for index in places_of(header, "partition", options)):
        return None
    other_roles = (*ID_ROLES, "label", "call", "score")
    excluded = {index for role in other_roles for index in places_of(header, role, options)}
    candidates = {index: cells for index, cells in enumerate(columns) if index not in excluded}
    return find_subset_column(header, candidates, fold_indices)


def _add_subset(
    rows: pd.DataFrame, headings: dict[str, str], subset: SubsetColumn, header: Sequence[str]
) -> None:
    partitions = pd.Series(subset.partitions, dtype="str")
    heading = ", ".join(header[index] for index in subset.indices)
    if subset.folds and "fold" not in rows:
        rows["fold"] = pd.Series(subset.folds, dtype="str")
        headings["fold"] = heading
    if "partition" in rows and not (rows.partition == partitions).all():
        partitions = partitions.mask(
            partitions != "", (partitions + " " + rows.partition).str.strip()
        )
        heading += f", {headings['partition']}"
    rows["partition"] = partitions
    headings["partition"] = heading


def _create_model_table(
    name: str, rows: pd.DataFrame, headings: dict[str, str], path: Path, notes: list[str]
) -> ModelTable:
    rows = rows.loc[:, (rows != "").any()].assign(file=display_path(path))
    for role in rows.columns.intersection(["label", "call", "donor", "slide"]):
        rows[role] = each(rows[role], lambda own: whole_number(unescaped(own)))
    finest = next((role for role in ID_ROLES if role in rows), None)
    if finest is None or (rows[finest] == "").any():
        lines = rows.line[rows[finest] == ""] if finest else rows.line
        raise HistodapError(f"{display_path(path)}:{lines.iloc[0]}: the id is empty")
    if "fold" in rows:
        rows["fold"] = each(rows.fold, fold_name)
    unit = finest if finest in ("tile", "donor") else "slide"
    headings = {role: heading for role, heading in headings.items() if role in rows}
    return ModelTable(name, rows, unit, headings, [path], notes)
