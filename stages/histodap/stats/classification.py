"""The tables that only a classification has."""

from collections.abc import Iterator, Sequence

import numpy as np

from histodap.splits.base import CROSS_VALIDATION
from histodap.stats import breakdown
from histodap.stats.predictions import RANDOM_RANKING, Analysis, ModelKey
from histodap.stats.scoring import Scorer
from histodap.stats.tables import Row, Rows, estimate_columns, linked
from histodap.tasks.base import Outcome

CALIBRATION_BINS, _FEWEST_PER_BIN = 10, 15


def rows(predictions: Analysis, chosen: Sequence[ModelKey], best: ModelKey) -> Rows:
    return {
        "intervals": (["head"], _both_intervals(predictions, chosen)),
        "random_ranking": (["head", "n_features"], _random_ranking(predictions)),
        "classes": (["part", "head", "label"], breakdown.per_class(predictions, chosen)),
        "confusion": (
            ["part", "head", "label", "predicted"],
            breakdown.confusion(predictions, chosen),
        ),
        "slides": (["part", "head", "tiles"], breakdown.slide_votes(predictions, chosen)),
        "always_commonest": (["part"], always_commonest(predictions, best)),
        "calibration": (["part", "bin"], calibration(predictions, best)),
    }


def _both_intervals(predictions: Analysis, chosen: Sequence[ModelKey]) -> Iterator[Row]:
    scorer = Scorer(predictions, CROSS_VALIDATION)
    for model in chosen:
        values = estimate_columns("over_donors", scorer.over_donors(model))
        values |= estimate_columns("over_folds", scorer.over_folds(model))
        yield {"head": model.name} | linked(values, [scorer.name], model)


def _random_ranking(predictions: Analysis) -> Iterator[Row]:
    if RANDOM_RANKING in predictions.evaluations:
        ranked, random = (Scorer(predictions, own) for own in (CROSS_VALIDATION, RANDOM_RANKING))
        for model in sorted(random.evaluation.predicted):
            row = {"head": model.name, "n_features": model.n_features}
            for column, scorer in (("mcc_ranked", ranked), ("mcc_random", random)):
                row |= linked({column: scorer.values(model)[0]}, [scorer.name], model)
            yield row


def always_commonest(predictions: Analysis, best: ModelKey) -> Iterator[Row]:
    """The score of giving every sample the class that is commonest in its own set."""
    for partition in predictions.quotable_evaluations:
        scorer = Scorer(predictions, partition)
        outcome = scorer.outcomes(best)[0]
        truth = outcome.truth
        commonest = np.bincount(truth).argmax()
        scores = np.zeros((len(truth), len(predictions.classes)))
        guess = Outcome(truth, np.full(len(truth), commonest), outcome.clusters, scores)
        # MCC is given its limit, 0, so that the column shows what chance is.
        values = {
            name: metric(guess) if name == "mcc" or metric.is_defined(guess) else np.nan
            for name, metric in scorer.metrics.items()
        }
        yield {"part": partition} | linked(values, [partition])


def calibration(predictions: Analysis, best: ModelKey) -> Iterator[Row]:
    for partition in predictions.scored_partitions if predictions.is_pooled else ():
        outcome = Scorer(predictions, partition).outcomes(best)[0]
        for row in calibration_bins(outcome, predictions.task.positive):
            yield {"part": partition, "bin": row.pop("bin")} | linked(row, [partition], best)


def calibration_bins(outcome: Outcome, positive: int | None) -> Iterator[Row]:
    """Equally full bins of the probability of the positive class, or else of the likeliest."""
    scores, count = outcome.scores, len(outcome.truth)
    if (
        scores is None
        or scores.shape[1] < 2
        or scores.min() < 0
        or not np.allclose(scores.sum(axis=1), 1, atol=0.01)
    ):
        return  # they are not probabilities
    labels = scores.argmax(axis=1) if positive is None else np.full(count, positive)
    stated, happened = scores[np.arange(count), labels], outcome.truth == labels
    bins = max(1, min(CALIBRATION_BINS, count // _FEWEST_PER_BIN))
    for number, at in enumerate(np.array_split(np.lexsort((outcome.clusters, stated)), bins), 1):
        shares = {"stated": stated[at].mean(dtype=float), "observed": happened[at].mean()}
        yield {"bin": number, "count": len(at), **shares}
