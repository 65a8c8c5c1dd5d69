"""Decides whether a report may hold identifiers, and removes them from its record."""

import json
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd
import pyarrow as pa

from histodap.datasets.donors import patient_in
from histodap.report.pseudonyms import Pseudonyms
from histodap.storage.parquet import open_table, read_table, write_table, writing_table

WITHHELD_IF_LEFT_OUT = ["site", "mpp", "split", "fold", "covariates", "area"]
"""Columns of inputs.parquet that are empty for a file that was not analysed."""
_PUBLIC_SOURCES = ("synthetic", "gtex", "kimia24")
_LONG_TABLES = ("splits.parquet", "predictions.parquet", "scores.parquet")


def has_public_identifiers(datasets: Mapping[str, Any], files: pd.DataFrame) -> bool:
    """Whether that holds for every dataset. `files` is inputs.parquet, with real ids."""
    return all(_is_public(spec, files[files.dataset == name]) for name, spec in datasets.items())


def _is_public(spec: Mapping[str, Any], files: pd.DataFrame) -> bool:
    if identifiers := spec.get("identifiers"):
        return bool(identifiers == "public")
    if spec["source"]["kind"] in _PUBLIC_SOURCES:
        return True
    # Files that were left out count too: a shared directory may hold a hospital's own slides.
    return all(map(patient_in, files.name)) and all(map(patient_in, files.donor.dropna()))


def minimise_inputs(files: pd.DataFrame, tiles: pd.DataFrame) -> pd.DataFrame:
    """inputs.parquet with no name outside its id columns, and only what the analysis used.

    `tiles` has the `dataset`, `file`, `slide` and `donor` of everything that was analysed.
    """
    analysed = tiles[["dataset", "file", "slide", "donor"]].drop_duplicates(["dataset", "file"])
    analysed = analysed.astype("str").set_index(["dataset", "file"])
    keys = pd.MultiIndex.from_frame(files[["dataset", "name"]])
    is_analysed = keys.isin(analysed.index)
    result = files.assign(problem=_redact_problems(files), is_analysed=is_analysed)
    for level in ("slide", "donor"):
        # Pseudonyms cannot show that two cohorts' ids only coincide, so the prefix is kept.
        prefixed = files.dataset + "/" + files[level]
        is_prefixed = analysed[level].reindex(keys).to_numpy() == prefixed.to_numpy()
        is_renamed = files.dataset.isin(files.dataset[is_analysed & is_prefixed])
        result[level] = prefixed.where(is_renamed, files[level])
    for column in WITHHELD_IF_LEFT_OUT:
        result[column] = files[column].where(is_analysed)
    result["label"] = files.label.where(files.problem.isna(), "")
    for column in ("parts", "origin", "stored_as"):
        result[column] = pd.Series(None, files.index, "str")
    return result


def _redact_problems(files: pd.DataFrame) -> pd.Series:
    """A library's error message may quote a file's name."""
    problems = files.problem.copy()
    for file in files[files.problem.notna() & files.sha256.notna()].itertuples():
        paths = [
            file.name.partition("#")[0],
            *(json.loads(file.parts) if isinstance(file.parts, str) else ()),
        ]
        names = [PurePosixPath(path).stem for path in paths] + [file.slide, file.donor]
        if any(isinstance(name, str) and name in file.problem for name in names):
            problems[file.Index] = "it cannot be used"
    return problems


def pseudonymise_record(record_directory: Path) -> Pseudonyms:
    """Replace every identifier in the record's tables, those of its baselines included."""
    paths = sorted(record_directory.rglob("*.parquet"))
    tables = {path: read_table(path) for path in paths if path.name not in _LONG_TABLES}
    pseudonyms = Pseudonyms.create(tables.values())
    for path in paths:
        if path in tables:
            write_table(path, pseudonyms.hide(tables[path]))
        else:
            _pseudonymise_long_table(path, pseudonyms.get_mapping("tile"))
    return pseudonyms


def _pseudonymise_long_table(path: Path, mapping: pd.Series) -> None:
    """A row group at a time, since the table may have tens of millions of rows."""
    with open_table(path) as header:
        schema = header.schema_arrow
    text_columns = [field.name for field in schema if not pa.types.is_primitive(field.type)]
    with open_table(path, text_columns) as file, writing_table(path) as write:
        for index in range(file.num_row_groups):
            table = file.read_row_group(index)
            ids = table["tile"].combine_chunks()
            names = pa.array(mapping.loc[ids.dictionary.to_pylist()].tolist(), pa.string())
            column = pa.DictionaryArray.from_arrays(ids.indices, names)
            write(table.set_column(schema.get_field_index("tile"), "tile", column))
