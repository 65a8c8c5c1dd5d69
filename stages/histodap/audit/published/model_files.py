"""Groups files of predictions into models."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

import pandas as pd

from histodap.audit.published.headings import (
    ID_ROLES,
    Options,
)
from histodap.audit.published.subsets import (
    SUBSET_WORD,
    get_subset,
)
from histodap.audit.published.tables import ModelTable, read_model_tables
from histodap.datasets.folders import walk
from histodap.datasets.listing import is_litter, shortest_names
from histodap.datasets.split_files import fold_name, in_natural_order
from histodap.errors import HistodapError, format_list
from histodap.storage.files import display_path
from histodap.storage.sheets import TABLE_SUFFIXES, NoHeaderError

MAX_FILES = 1000
_FOLD_IN_PATH = re.compile(r"[-_ .]?(?<![a-z])(?:fold|split|cv|k)[-_= ]?(\d+)|(?<=/)(\d+)$", re.I)


def read_models(
    paths: Sequence[Path], options: Options, table_roles: Collection[str]
) -> list[ModelTable]:
    """Files whose paths differ only in a fold's number or in `train` and `test` are one model."""
    groups: dict[str, list[ModelTable]] = defaultdict(list)
    passed_over: list[str] = []
    for given in paths:
        found = (
            [given / own for own in walk(given.absolute()) if not is_litter(own)]
            if given.is_dir()
            else [given]
        )
        found = [own for own in found if own is given or own.suffix.lower() in TABLE_SUFFIXES]
        if len(found) > MAX_FILES:
            raise HistodapError(f"{display_path(given)}: more than {MAX_FILES:,} tables")
        before = len(passed_over)
        for path in sorted(found, key=lambda own: in_natural_order(str(own))):
            try:
                tables = read_model_tables(path, options, table_roles)
            except NoHeaderError:
                # CLAM keeps a summary beside its folds.
                if path is given and not (path.stem == "summary" and len(paths) > 1):
                    raise
                if _FOLD_IN_PATH.search(path.stem):
                    raise
                passed_over.append(path.name)
                continue
            stem = path.absolute().with_suffix("").as_posix()
            last = [None, *_FOLD_IN_PATH.finditer(stem)][-1]
            group = (stem[: last.start()] + stem[last.end() :] if last else stem).rstrip("/")
            for table in tables:
                if last and "fold" not in table.rows:
                    table.rows["fold"] = fold_name(last[1] or last[2])
                groups[f"{group}/{table.name}".rstrip("/")].append(table)
        if given.is_dir() and len(passed_over) - before == len(found):
            raise HistodapError(f"{display_path(given)} holds no table of predictions")
    groups = _merge_subset_files(groups)
    names = shortest_names([re.sub("/+", "/", own) for own in groups]) if groups else []
    models = [_joined(name, own) for name, own in zip(names, groups.values(), strict=True)]
    if passed_over and models:
        models[0].notes.append(f"Not predictions, and so not read: {format_list(passed_over)}.")
    return models


def _merge_subset_files(groups: dict[str, list[ModelTable]]) -> dict[str, list[ModelTable]]:
    """Join `preds_train` to `preds_test`, with the word in each path as its partition."""
    paths_by_model: dict[str, dict[str, str]] = defaultdict(dict)
    for path, tables in groups.items():
        if not any("partition" in table.rows for table in tables):
            for match in SUBSET_WORD.finditer(path):
                prefix = path[: match.start()].rstrip("-_ .")
                suffix = path[match.end() :]
                name = prefix + (suffix.lstrip("-_ .") if prefix.endswith("/") else suffix)
                paths_by_model[name.rstrip("/")][match[0]] = path
    merged = dict(groups)
    for name, paths in paths_by_model.items():
        is_unmerged = name not in merged and all(path in merged for path in paths.values())
        if len(paths) > 1 and "train" in map(get_subset, paths) and is_unmerged:
            merged[name] = []
            for partition, path in paths.items():
                for table in merged.pop(path):
                    table.rows["partition"] = partition
                    merged[name].append(table)
    return merged


def _joined(name: str, tables: Sequence[ModelTable]) -> ModelTable:
    first = tables[0]
    for other in tables[1:]:
        if set(other.rows) != set(first.rows):
            raise HistodapError(
                f"{display_path(other.files[0])} has other columns than "
                f"{display_path(first.files[0])}"
            )
    rows = pd.concat([own.rows for own in tables], ignore_index=True)
    _qualify_ids(rows)
    return ModelTable(
        name, rows, first.unit, first.headings, [own.files[0] for own in tables], first.notes
    )


def _qualify_ids(rows: pd.DataFrame) -> None:
    """Prefix slide or tile ids that restart in each patient or slide, and set `id`."""
    if {"slide", "donor"} <= set(rows):
        known = rows[rows.donor != ""]
        if (known.groupby("slide").donor.nunique() > 1).mean() > 0.5:
            rows["slide"] = rows.donor + "/" + rows.slide
    finest, *coarser = (role for role in ID_ROLES if role in rows)
    parents = [role for role in coarser if role in ("slide", "donor")]
    if finest == "tile" and parents and rows.groupby("tile")[parents[0]].nunique().max() > 1:
        rows["tile"] = rows[parents[0]] + "/" + rows.tile
    rows["id"] = rows[finest]
