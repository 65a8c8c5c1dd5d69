"""Splits a table that has a row per id and model, target or seed into a table for each."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from histodap.audit.published.headings import ID_ROLES, Options
from histodap.datasets.columns import find_heading_index, heading_key
from histodap.errors import HistodapError, format_list
from histodap.storage.sheets import Sheet

MAX_MODEL_COUNT = 30
_MODEL_HEADING = re.compile(
    r"(model|method|arch|architecture|algorithm|classifier|encoder|backbone|extractor|head"
    r"|experiment|checkpoint|epoch|seed|run|repeat|target|task|gene|biomarker)(id|name|type)?"
)
_POSITION_HEADING = re.compile(r"[xy]|row|col(umn)?|.*(tile|patch|slide|coord).*")


class ModelRows(NamedTuple):
    column_indices: list[int]
    """Of the columns that name each row's model."""
    row_indices: Mapping[str, Sequence[int]]
    """By model name, which is empty in a table of one model."""


def split_by_model(sheet: Sheet, used: Mapping[str, int], options: Options) -> ModelRows:
    """`used` has each role's column index."""
    indices = _find_model_columns(sheet, used, options)
    if not indices:
        return ModelRows([], {"": range(len(sheet.rows))})
    rows_by_model = defaultdict(list)
    for row_index, (line, cells) in enumerate(sheet.rows):
        if empty := [sheet.header[index] for index in indices if not cells[index]]:
            raise HistodapError(f"{empty[0]!r} names each row's model, and is empty on line {line}")
        parts = (_name_model(sheet.header[index], cells[index]) for index in indices)
        rows_by_model[" ".join(parts)].append(row_index)
    if len(rows_by_model) > MAX_MODEL_COUNT:
        raise HistodapError(
            f"{format_list(repr(sheet.header[index]) for index in indices)}: "
            f"{len(rows_by_model):,} models, above the limit of {MAX_MODEL_COUNT} in one file; "
            "keep only the rows to audit"
        )
    return ModelRows(indices, rows_by_model)


def _name_model(heading: str, value: str) -> str:
    return f"{heading} {value}" if value.isdigit() else value


def _find_model_columns(sheet: Sheet, used: Mapping[str, int], options: Options) -> list[int]:
    if options.model == "none":
        return []
    indices = [find_heading_index(sheet.header, options.model)] if options.model else []
    unused = [
        index for index in range(len(sheet.header)) if index not in [*used.values(), *indices]
    ]
    if not unused:
        return indices
    table = pd.DataFrame([cells for _, cells in sheet.rows], dtype="str")
    id_indices = [index for role, index in used.items() if role in ID_ROLES]
    fold_indices = [used[role] for role in ("fold", "partition") if role in used]
    ids = _encode_rows(table, id_indices)
    folds = _encode_rows(table, fold_indices)
    for index in unused:
        if _MODEL_HEADING.fullmatch(heading_key(sheet.header[index])):
            # A column that is constant in each fold only names that fold's checkpoint.
            value_counts = (table[index].groupby(groups).nunique().max() for groups in (ids, folds))
            if min(value_counts) > 1:
                indices.append(index)
    samples = _encode_rows(table, [*id_indices, *fold_indices, *indices])
    for index in unused if not samples.is_unique else ():
        heading = sheet.header[index]
        is_position = _POSITION_HEADING.fullmatch(heading_key(heading))
        if not is_position and _is_crossed(samples, table[index]):
            raise HistodapError(
                f"ids have a row for each value of {heading!r} "
                f"({format_list(map(repr, table[index].unique()), 3)}). Use `--model {heading}` "
                "if those are models or targets, or `--model none` to average each id's rows"
            )
    return indices


def _encode_rows(table: pd.DataFrame, indices: Sequence[int]) -> pd.Series:
    """An integer for each distinct combination of values in these columns."""
    if not indices:
        return pd.Series(0, table.index)
    return table.groupby(list(dict.fromkeys(indices)), sort=False).ngroup()


def _is_crossed(samples: pd.Series, values: pd.Series) -> bool:
    """Whether most samples have equally many rows for every one of a few values."""
    value_count = values.nunique()
    if not 1 < value_count <= MAX_MODEL_COUNT:
        return False
    row_counts = values.groupby([samples, values]).size().groupby(level=0)
    return bool(((row_counts.size() == value_count) & (row_counts.nunique() == 1)).mean() > 0.75)
