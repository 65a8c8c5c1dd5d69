"""The tables of either kind of experiment."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from histodap.compute.arrays import Array
from histodap.spec.analysis import SweepSettings
from histodap.splits.base import CROSS_VALIDATION
from histodap.stats.predictions import CONTROLS, Analysis, ModelKey, Predictions
from histodap.stats.scoring import best_first, best_per_head
from histodap.stats.summary import analysis_rows
from histodap.stats.tables import Rows, Tables, make_tables


def rows_from(predictions: Predictions[Any]) -> Rows:
    if not isinstance(predictions.settings, SweepSettings):
        return analysis_rows(predictions)
    from histodap.stats.sweep_summary import sweep_rows  # statsmodels is slow to import

    return sweep_rows(predictions)


def tables_from(predictions: Predictions[Any]) -> Tables:
    return make_tables(rows_from(predictions))


def prediction_table(
    predictions: Predictions[Any],
    chosen: Sequence[ModelKey] | None = None,
    first_only: bool = False,
    only: Array | None = None,
) -> pd.DataFrame:
    """Every test, without the controls, by these models or else each head's chosen one.

    `only` holds the samples to keep. `first_only` drops repeats that histodap drew.
    """
    frames, classes = [], np.array(predictions.classes, object)
    is_sweep = isinstance(predictions.settings, SweepSettings)
    chosen = chosen or (None if is_sweep else best_per_head(predictions))
    for name, own in predictions.evaluations.items():
        if name in CONTROLS:
            continue
        tested = own.folds[: 1 if first_only and not predictions.has_given_folds else None] >= 0
        repeats, at = np.nonzero(tested if only is None else tested & np.isin(own.rows, only))
        samples = predictions.samples.iloc[own.rows[at]][["tile", "slide", "donor", "label"]]
        for model in sorted(chosen or own.predicted):
            calls, task = own.predicted[model][repeats, at], predictions.task
            place = {"repeat": repeats, "fold": own.folds[repeats, at], "predicted": classes[calls]}
            if not is_sweep and predictions.is_pooled:
                place |= task.truth_columns(own.truth[repeats, at])
                place |= task.prediction_columns(
                    task.outputs, calls, own.scores[model][repeats, at]
                )
            frames.append(samples.assign(partition=name, **model._asdict(), **place))
    return pd.concat(frames, ignore_index=True)


def quoted_predictions(predictions: Analysis, model: ModelKey | None = None) -> pd.DataFrame:
    """What predictions.csv holds: the quoted model's first repeat, or every given split."""
    best = model or best_first(predictions)[0]
    table = prediction_table(predictions, [best], first_only=True)
    if len(predictions.evaluations[CROSS_VALIDATION].folds) > 1 and predictions.has_given_folds:
        table = table.assign(fold=table["repeat"])
    left_out = ["repeat", "n_features", *([] if best.encoder else ["encoder"])]
    if predictions.is_pooled:
        left_out += ["tile", "slide"] if predictions.settings.unit == "donor" else ["tile"]
    return table.drop(columns=left_out).set_index("partition").reset_index()
