"""Picks and relabels the rows of each dataset that take part in an experiment."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from histodap.compute.arrays import Array
from histodap.datasets.identity import with_own_ids
from histodap.datasets.normalize import normalize_name
from histodap.errors import HistodapError, format_list, suggest
from histodap.samples import COLUMNS, INTERNAL, Role
from histodap.spec.analysis import AnalysisSettings, SweepSettings, Unit
from histodap.spec.uses import Use


def roles_of(uses: Sequence[Use]) -> dict[str, Role]:
    return {use.dataset: use.role for use in uses if use.role}


def select(uses: Sequence[Use], indexes: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """The rows of each index that take part, with their final labels, ids and `part`."""
    parts: list[pd.DataFrame] = []
    for use, index in zip(uses, indexes, strict=True):
        part = use.dataset if use.role else INTERNAL
        rows = index.assign(label=_relabelled(index.label, use), dataset=use.dataset, part=part)
        if use.role:
            classes = {normalize_name(label): label for label in parts[0].label.unique()}
            rows["label"] = rows.label.map(
                lambda text, known=classes: known.get(normalize_name(text), text), "ignore"
            )
            rows = with_own_ids(parts[0], rows.dropna(subset="label"), use.dataset, use.same_ids)
            rows = rows.assign(tile=use.dataset + "/" + rows.tile, split=None, fold=None)
        parts.append(rows.dropna(subset="label").sort_values("tile"))
    for column in parts[0].select_dtypes("category"):  # `concat` spells out those that differ
        shared = union_categoricals([own[column] for own in parts], sort_categories=True).dtype
        parts = [own.astype({column: shared}) for own in parts]
    return pd.concat(parts, ignore_index=True).astype(dict.fromkeys(COLUMNS, "str"))


def choose_unit(tiles: pd.DataFrame, use: Use, is_ready_made: bool) -> Unit:
    """What a sample is. `use` is that of the dataset that is learned from."""
    if use.unit in (None, "tile") and use.pool == "slide":
        return "slide"
    if use.unit or (is_ready_made and use.learns_per_tile):
        return use.unit or "tile"
    if not _why_not_pooled(tiles, "donor"):
        return "donor"
    has_regions = (tiles.groupby(["dataset", "slide"]).label.nunique() > 1).any()
    return "tile" if has_regions and use.learns_per_tile else "slide"


def require_one_label_per_donor(
    tiles: pd.DataFrame, settings: AnalysisSettings | SweepSettings
) -> None:
    """Refuse a donor with two survival outcomes, unless `unit` says to score slides."""
    if settings.unit or not settings.task_type.has_one_label_per_donor:
        return
    labels = tiles.groupby(["dataset", "donor"]).label.unique()
    conflicts = [
        f"{donor} ({' and '.join(values)})"
        for (_, donor), values in labels.items()
        if len(values) > 1
    ]
    if conflicts:
        raise HistodapError(
            f"a patient has one {settings.task_type.name} outcome, and these have several: "
            f"{format_list(conflicts)}. Correct their rows, or set `unit: slide`"
        )


def _why_not_pooled(tiles: pd.DataFrame, unit: Unit) -> str | None:
    if blind := format_list(tiles.dataset[tiles[unit].isna()].unique()):
        return f"needs {unit} ids, and {blind} has none"
    counts = tiles.groupby(["dataset", unit])[["label", "split", "fold"]].nunique()
    for column, own in counts.items():
        if mixed := format_list(name for _, name in counts.index[own > 1]):
            return f"needs one {column} for each {unit}, and these have several: {mixed}"
    return None


def pool(tiles: pd.DataFrame, unit: Unit) -> tuple[pd.DataFrame, Array]:
    """A row per unit, with the ids of its first tile, and each tile's row."""
    if unit == "tile":
        return _with_plain_text(tiles), np.arange(len(tiles))
    if problem := _why_not_pooled(tiles, unit):
        finer = "slide" if unit == "donor" else "tile"
        raise HistodapError(f"a score per {unit} {problem}. Use `unit: {finer}`")
    units = tiles.groupby(["dataset", unit], sort=False)
    rows = _with_plain_text(units.head(1).reset_index(drop=True))
    names, is_outside = rows.file if unit == "slide" else rows.donor, rows.part != INTERNAL
    is_named = names.str.startswith(tuple(f"{own}/" for own in rows.dataset[is_outside].unique()))
    names = names.where(~is_outside | is_named, rows.dataset + "/" + names)
    places = {name: pd.array([None] * len(rows), "Int64") for name in ("x", "y", "extent")}
    counts = {"n_slides": units.slide.nunique().to_numpy(), "n_tiles": units.size().to_numpy()}
    return rows.assign(tile=names, **places, **counts), units.ngroup().to_numpy()


def _with_plain_text(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.astype(dict.fromkeys(rows.select_dtypes("category"), "str"))


def _relabelled(labels: pd.Series, use: Use) -> pd.Series:
    if use.labels is None:
        return labels
    present = {normalize_name(label): label for label in labels.unique()}
    for label in use.labels:
        if normalize_name(label) not in present:
            hint = suggest(label, present.values())
            raise HistodapError(f"`labels`: dataset {use.dataset!r} has no label {label!r}; {hint}")
    return labels.map({present[normalize_name(old)]: new for old, new in use.labels.items()})
