"""Results by class and by slide."""

from collections.abc import Iterator, Sequence

import numpy as np

from histodap.compute.arrays import Array, cross_count
from histodap.splits.base import CROSS_VALIDATION
from histodap.stats.predictions import Analysis, ModelKey
from histodap.stats.scoring import Scorer
from histodap.stats.tables import Row, linked
from histodap.tasks.base import Outcome

VOTERS = (3, 5, 7, 10)


def confusion_matrix(outcomes: Sequence[Outcome], n_classes: int) -> Array:
    """(true, predicted) counts, averaged over the repeats."""
    counts = [cross_count(own.truth, own.predicted, (n_classes, n_classes)) for own in outcomes]
    return np.asarray(np.mean(counts, axis=0))


def confusion_rows(counts: Array, classes: Sequence[str]) -> Iterator[tuple[Row, float]]:
    """The key and the count of each cell that is not zero."""
    for truth, predicted in np.argwhere(counts):
        yield {"label": classes[truth], "predicted": classes[predicted]}, counts[truth, predicted]


def _matrices(
    predictions: Analysis, chosen: Sequence[ModelKey]
) -> Iterator[tuple[str, ModelKey, Array]]:
    for partition in (CROSS_VALIDATION, *predictions.externals):
        scorer = Scorer(predictions, partition)
        for model in chosen:
            yield (
                partition,
                model,
                confusion_matrix(scorer.outcomes(model), len(predictions.classes)),
            )


def per_class(predictions: Analysis, chosen: Sequence[ModelKey]) -> Iterator[Row]:
    for partition, model, counts in _matrices(predictions, chosen):
        for at in np.flatnonzero(totals := counts.sum(axis=1)):
            values = {"count": round(totals[at]), "acc": counts[at, at] / totals[at]}
            key = {"part": partition, "head": model.name, "label": predictions.classes[at]}
            yield key | linked(values, [partition], model)


def confusion(predictions: Analysis, chosen: Sequence[ModelKey]) -> Iterator[Row]:
    for partition, model, counts in _matrices(predictions, chosen):
        for cell, count in confusion_rows(counts, predictions.classes):
            key = {"part": partition, "head": model.name, **cell}
            yield key | linked({"count": count}, [partition], model)


def slide_votes(predictions: Analysis, chosen: Sequence[ModelKey]) -> Iterator[Row]:
    """Calls from up to 3, 5, 7, 10 and all of a slide's tiles, where a slide has one label."""
    for partition in (CROSS_VALIDATION, *predictions.externals):
        samples = predictions.samples.iloc[predictions.evaluations[partition].rows]
        is_mixed = (samples.groupby("slide").label.nunique() > 1).any()
        if (
            predictions.is_pooled
            or samples.slide.isna().any()
            or (is_mixed and not predictions.scores_as_published)
        ):
            continue
        scorer = Scorer(predictions, partition, "slide")
        for model in chosen if scorer.ranks.any() else ():
            for limit in (*(n for n in VOTERS if n <= scorer.ranks.max() + 1), None):
                mcc, acc = (scorer.values(model, m, limit or np.inf).mean() for m in ("mcc", "acc"))
                mcc = mcc if scorer.defined(model) else np.float64(np.nan)
                values = {"slides": len(scorer.first_tiles), "mcc": mcc, "acc": acc}
                key = {"part": partition, "head": model.name, "tiles": str(limit or "all")}
                yield key | linked(values, [partition], model)
