"""Arrays and bags from Python as a cohort, read by the rules of a table."""

import json
import warnings
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from histodap.compute.arrays import Array, as_bags, as_features, bag_means
from histodap.datasets.covariates import read_covariate
from histodap.datasets.given_splits import sides_of
from histodap.datasets.missing import is_placeholder
from histodap.datasets.normalize import usual_spelling
from histodap.datasets.selection import choose_unit, pool, require_one_label_per_donor
from histodap.errors import HistodapError
from histodap.samples import COLUMNS, INTERNAL, Cohort, Role, sample_table
from histodap.spec.analysis import AnalysisSettings, Unit
from histodap.spec.dataset import TableSource
from histodap.spec.uses import Use
from histodap.storage.sheets import cell_text
from histodap.tasks.numbers import MOST_CODES, require_stated_task
from histodap.tasks.survival import survival_label

_ID_COLUMNS = ("donor", "slide", "site", "split", "fold")


def cohort_of(
    internal: Sequence[Any],
    external: Sequence[Any] | None,
    columns: dict[str, Any],
    settings: AnalysisSettings,
    covariates: pd.DataFrame | None = None,
) -> tuple[Cohort, Unit]:
    """The cohort, and what its samples are.

    `internal` is (X, y, groups). `external` is the same, and may have its covariates as a fourth.
    """
    if unknown := columns.keys() - set(_ID_COLUMNS):
        raise HistodapError(f"columns: {sorted(unknown)} are not donor, slide, site, split or fold")
    X, y, groups = internal
    bags, task = as_bags(X, "X"), settings.task_type
    y = labels_from(y, settings.task)
    levels = {"donor", "slide", "site"} & {settings.split, settings.unit}
    levels = levels - columns.keys() - ({"slide"} if bags else set()) or {"donor"}
    parts = [
        _partition(
            INTERNAL, X, bags, {"label": y, **dict.fromkeys(levels, groups), **columns}, covariates
        )
    ]
    roles: dict[str, Role] = {}
    if external is not None:
        if len(external) not in (2, 3, 4):
            raise HistodapError("external must be (X, y, groups) or (X, y, groups, covariates)")
        theirs, groups = as_bags(external[0], "external X"), [*external, None][2]
        if (theirs is None) != (bags is None):
            raise HistodapError("X and the external X must both be bags, or both be tables")
        ids = dict.fromkeys(levels | ({"slide"} & {settings.unit} if not bags else set()), groups)
        parts.append(
            _partition(
                "external",
                external[0],
                theirs,
                {"label": labels_from(external[1], settings.task), **ids},
                read_covariates(external[3], "external covariates") if len(external) > 3 else None,
            )
        )
        roles["external"], bags = "external", bags and bags + (theirs or [])
    tables, matrices = zip(*parts, strict=True)
    if len(widths := [matrix.shape[1] for matrix in matrices]) > 1 and widths[0] != widths[1]:
        raise HistodapError(f"X has {widths[0]} features, and the external X has {widths[1]}")
    features = np.concatenate(matrices) if len(matrices) > 1 else matrices[0]
    samples = _normalized(pd.concat(tables, ignore_index=True))
    if settings.task is None:
        require_stated_task(samples.label.unique(), MOST_CODES, "`task`")
    if not task.learns_per_tile:  # so a row that is not pooled stands for a slide
        samples["slide"] = samples.slide.fillna(samples.tile)
    if settings.protocol != "paper":  # a rank by content, which shuffling the rows leaves alone
        keys = samples[COLUMNS[2:]].assign(checksum=[zlib.crc32(row) for row in features])
        samples["order"] = np.argsort(keys.sort_values(list(keys)).index)
    by_donor = samples.groupby(["part", "donor"], dropna=False).size()
    is_per_patient = bags is not None or (samples.donor.notna().all() and by_donor.max() == 1)
    use = Use(dataset="", unit=settings.learns_on, learns_per_tile=task.learns_per_tile)
    require_one_label_per_donor(samples, settings)
    unit = choose_unit(samples, use, not is_per_patient)
    if unit != "tile":
        return _pooled(samples, bags or list(features[:, None]), unit, roles), unit
    if bags:
        samples = samples.loc[samples.index.repeat([len(bag) for bag in bags])].reset_index(
            drop=True
        )
        samples["tile"] += ", tile " + samples.groupby("tile").cumcount().astype(str)
        samples, features = samples.drop(columns="order", errors="ignore"), np.concatenate(bags)
    return Cohort(samples, features[None], roles), unit


def labels_from(y: Any, task: str | None) -> Any:
    """Survival's `y` names its columns, since their order and their sense are easily mixed up."""
    if task != "survival":
        return y
    try:
        table = pd.DataFrame(y).astype(float)
    except (TypeError, ValueError):
        table = pd.DataFrame()
    status = table.columns.intersection(["event", "censored"])
    if "time" not in table or len(status) != 1 or not table[status[0]].isin([0, 1]).all():
        raise HistodapError(
            'for survival, y must be a dict or table of "time", and of 0 or 1 as either "event" '
            'or "censored"'
        )
    if (is_bad := ~(np.isfinite(table.time) & (table.time >= 0))).any():
        raise HistodapError(f"the time of row {is_bad.argmax()} is missing or negative")
    return list(map(survival_label, table.time, table[status[0]] == (status[0] == "event")))


def _pooled(
    samples: pd.DataFrame, bags: list[Array], unit: Unit, roles: Mapping[str, Role]
) -> Cohort:
    order = np.lexsort((samples.order, samples.part != INTERNAL))
    rows, owners = pool(samples.iloc[order].assign(file=samples.slide), unit)
    members = pd.Series(order).groupby(owners).agg(list)
    joined = [
        np.concatenate([bags[at] for at in own]) if len(own) > 1 else bags[own[0]]
        for own in members
    ]
    rows = rows.assign(n_tiles=[len(bag) for bag in joined])
    slides = rows[["tile"]].assign(tiles=rows.n_tiles, scanner=None, mpp=np.nan, pen_share=np.nan)
    acquisition = slides if rows.n_tiles.max() > 1 else None
    return Cohort(rows, bag_means(joined)[None], roles, bags=joined, acquisition=acquisition)


def _normalized(samples: pd.DataFrame) -> pd.DataFrame:
    sides = samples.split.map(sides_of(samples.split.dropna())).astype("str")
    if sides.count() < samples.split.count():
        raise HistodapError('the split column must hold "train", "validation" or "test"')
    labels = samples.label.map(usual_spelling(samples.label))
    return samples.assign(label=labels, split=sides, dataset=samples.part)


def _partition(
    name: str,
    X: Any,
    bags: list[Array] | None,
    columns: Mapping[Any, Any],
    covariates: pd.DataFrame | None,
) -> tuple[pd.DataFrame, Array]:
    prefix, noun = "" if name == INTERNAL else f"{name} ", "bag" if bags else "row"
    features = bag_means(bags) if bags else as_features(X, f"{prefix}X")
    names = [f"{prefix}{noun} {at}" for at in range(len(features))]
    table: dict[str, object] = {"tile": names, "part": name, "slide": names if bags else None}
    for column, given in columns.items():
        if given is None:
            continue
        values = np.asarray(given, object)
        if values.shape != (len(features),):
            raise HistodapError(
                f"{prefix}X has {len(features)} {noun}s, and its {column}s have shape "
                f"{values.shape}"
            )
        texts = table[column] = [cell_text(None if pd.isna(own) else own) for own in values]
        if missing := {text for text in set(texts) if is_placeholder(text)}:
            row = next(at for at, text in enumerate(texts) if text in missing)
            raise HistodapError(f"the {column} of {names[row]} is missing ({texts[row]!r})")
    samples = sample_table(table)
    if covariates is not None:
        if len(covariates) != len(features):
            raise HistodapError(
                f"{prefix}X has {len(features)} {noun}s, and its covariates have "
                f"{len(covariates)} rows"
            )
        records = covariates.to_dict("records")
        samples["covariates"] = [
            json.dumps(
                {column: text for column, text in record.items() if not is_placeholder(text)}
            )
            for record in records
        ]
    return samples, features


def read_covariates(covariates: Any, argument: str) -> pd.DataFrame:
    """A DataFrame or a dict of columns, as text. Rows match the samples by position."""
    try:
        table = pd.DataFrame(covariates)
    except (TypeError, ValueError) as error:
        raise HistodapError(
            f"{argument} must be a DataFrame or a dict of columns ({error})"
        ) from None
    if not len(table.columns) or table.columns.astype(str).has_duplicates:
        raise HistodapError(f"{argument} must have columns with distinct names")
    texts = {}
    for name, values in table.items():
        texts[str(name)] = _read_covariate_series(values, str(name))
    return pd.DataFrame(texts)


def _read_covariate_series(values: pd.Series, name: str) -> list[str]:
    """Return the text of each value, which is empty if the value is missing."""
    cells = [cell_text(None if pd.isna(value) else value) for value in values]
    if values.dtype.kind in "iuf" and np.isfinite(values.dropna()).all():
        return cells
    categorical = (name,) if values.dtype == "category" else ()
    source = TableSource.model_construct(kind="table", categorical=categorical)
    column = read_covariate(cells, name, source)
    if column.note:
        warnings.warn(column.note, stacklevel=4)
    return [value or "" for value in column.values]
