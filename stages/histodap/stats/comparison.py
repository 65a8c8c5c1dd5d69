"""Paired comparisons of heads, and of other experiments, on the same tiles and folds."""

from collections.abc import Iterator, Sequence
from itertools import combinations, product

import numpy as np

from histodap.errors import HistodapError
from histodap.splits.base import CROSS_VALIDATION
from histodap.stats.predictions import Analysis, ModelKey
from histodap.stats.scoring import Scorer, best_per_head
from histodap.stats.tables import Row, estimate_columns, linked


def pairs(predictions: Analysis, chosen: Sequence[ModelKey]) -> Iterator[Row]:
    for name, baseline in predictions.baselines.items():
        _require_comparable(predictions, name, baseline)
    for partition in predictions.scored_partitions:
        scorer = Scorer(predictions, partition)
        compared = [(a, b.name, scorer, b) for a, b in combinations(chosen, 2)]
        for name, baseline in predictions.baselines.items():
            other = Scorer(baseline, partition)
            other.clusters = scorer.clusters
            # Version 1 kept only the other experiment's chosen models.
            theirs = best_per_head(baseline) if baseline.version > 1 else other.evaluation.predicted
            every = list(product(chosen, sorted(theirs)))
            matched = [(a, b) for a, b in every if a.head == b.head] or every
            compared += [(a, f"{b.name} of {name}", other, b) for a, b in matched]
        for first, second, their_scorer, model in compared if scorer.has_interval else ():
            gaps: Row = {}
            for metric in reversed(predictions.task.compared):
                gap = scorer.versus(first, their_scorer, model, metric)
                gaps |= estimate_columns(f"{metric}_difference", gap)
            key = {"part": partition, "first": first.name, "second": second}
            yield key | linked(gaps, [partition], first)


def _require_comparable(predictions: Analysis, name: str, baseline: Analysis) -> None:
    columns = ["tile", "label", "part"]
    folds = [own.evaluations[CROSS_VALIDATION].folds for own in (predictions, baseline)]
    if not (
        predictions.samples[columns].equals(baseline.samples[columns])
        and predictions.settings.unit == baseline.settings.unit
        and np.array_equal(folds[0], folds[1])
    ):
        raise HistodapError(
            f"`compare_with` needs the same tiles and folds, and {name!r} has others; "
            "give both the same dataset, labels, external, split, unit, seed, repeats and folds"
        )
