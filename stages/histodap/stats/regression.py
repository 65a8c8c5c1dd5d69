"""The table that only a regression has."""

from collections.abc import Iterator, Sequence

import numpy as np

from histodap.stats.predictions import Analysis, ModelKey
from histodap.stats.scoring import Scorer
from histodap.stats.tables import Row, Rows, linked


def rows(predictions: Analysis, chosen: Sequence[ModelKey], best: ModelKey) -> Rows:
    return {"always_mean": (["part"], _always_mean(predictions, best))}


def _always_mean(predictions: Analysis, best: ModelKey) -> Iterator[Row]:
    """The error of giving everyone the mean of their own set, against which R² is measured."""
    for partition in predictions.quotable_evaluations:
        outcomes = Scorer(predictions, partition).outcomes(best)
        error = np.mean(
            [np.abs(outcome.truth - outcome.truth.mean()).mean() for outcome in outcomes]
        )
        yield {"part": partition} | linked({"mae": error}, [partition])
