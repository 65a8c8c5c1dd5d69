"""What a clinical reader asks: for whom it works, against what, and who the patients were."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from histodap.samples import covariate
from histodap.stats.predictions import BASELINE, COMBINED, Analysis, ModelKey
from histodap.stats.scoring import Scorer
from histodap.stats.tables import Row, estimate_columns, linked

MOST_CATEGORIES = 8
"""A number with more values is split at its median."""


def against_baseline(predictions: Analysis, best: ModelKey) -> Iterator[Row]:
    for partition in predictions.scored_partitions if predictions.settings.baseline else ():
        scorer = Scorer(predictions, partition)
        others = {model.head: model for model in scorer.evaluation.predicted}
        models = {"covariates": others[BASELINE], "image": best, "both": others[COMBINED]}
        for name, model in models.items():
            values: Row = {}
            for metric in predictions.task.compared:
                values |= estimate_columns(metric, scorer.over_donors(model, metric))
                if name != "covariates":
                    gain = scorer.versus(model, scorer, others[BASELINE], metric)
                    values |= estimate_columns(f"{metric}_gain", gain)
            yield {"part": partition, "model": name} | linked(values, [partition], model)


def subgroups(predictions: Analysis, best: ModelKey) -> Iterator[Row]:
    samples = predictions.samples
    columns = {"site": samples.site} if samples.site.nunique() > 1 else {}
    columns |= {
        name: _categories(covariate(samples, name)) for name in predictions.settings.subgroups
    }
    for partition in predictions.scored_partitions:
        rows = predictions.evaluations[partition].rows
        for column, groups in columns.items():
            for group in sorted(groups.iloc[rows].dropna().unique()):
                scorer = Scorer(predictions, partition, only=(groups == group).to_numpy())
                values: Row = {"count": len(scorer.first_tiles)}
                for metric in predictions.task.by_subgroup:
                    values |= estimate_columns(metric, scorer.over_donors(best, metric))
                key = {"part": partition, "column": column, "group": group}
                yield key | linked(values, [partition], best)


def _categories(values: pd.Series) -> pd.Series:
    if values.dtype == float and values.nunique() > MOST_CATEGORIES:
        middle = values.median()
        names = np.where(values <= middle, f"up to {middle:g}", f"over {middle:g}")
        return pd.Series(names, values.index).where(values.notna(), "missing")
    return (
        values.map("{:g}".format if values.dtype == float else str, "ignore")
        .astype("str")
        .fillna("missing")
    )


def characteristics(predictions: Analysis) -> Iterator[Row]:
    """Per partition and class: each category's count, or a number's quartiles."""
    settings, samples = predictions.settings, predictions.task.grouped(predictions.samples)
    is_first = ~samples.duplicated(["part", "donor", "label"]) | samples.donor.isna()
    for name in dict.fromkeys((*settings.baseline, *settings.subgroups)):
        values = covariate(samples, name)[is_first]
        is_number = values.dtype == float and values.nunique() > MOST_CATEGORIES
        groups = (
            values.isna().map({True: "missing", False: "median"})
            if is_number
            else _categories(values)
        )
        keys = [samples.part[is_first], groups, samples.label[is_first]]
        for (partition, group, label), own in values.groupby(keys):
            found: Row = {"count": len(own), "median": np.nan, "q1": np.nan, "q3": np.nan}
            if is_number and group == "median":
                found |= dict(
                    zip(("median", "q1", "q3"), own.quantile([0.5, 0.25, 0.75]), strict=True)
                )
            key = {"part": partition, "column": name, "group": group, "label": label}
            yield key | linked(found, [partition])
