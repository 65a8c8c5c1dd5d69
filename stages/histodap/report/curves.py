"""ROC, precision-recall and calibration plots of the quoted model."""

import numpy as np
from matplotlib.figure import Figure

from histodap.compute.arrays import Array
from histodap.report.style import COLOURS, GREY, panels, short
from histodap.stats.predictions import Analysis
from histodap.stats.scoring import Scorer, best_first
from histodap.stats.tables import Tables

MOST_POINTS = 400


def operating_points(is_positive: Array, scores: Array) -> tuple[Array, Array, Array]:
    """False positive rate, sensitivity and PPV at each threshold, from the strictest."""
    order = np.argsort(-scores, kind="stable")
    called = np.flatnonzero(np.append(np.diff(scores[order]), 1)) + 1
    called = np.union1d(called[:: len(called) // MOST_POINTS + 1], called[-1:])
    hits = np.cumsum(is_positive[order])[called - 1]
    return (called - hits) / (~is_positive).sum(), hits / is_positive.sum(), hits / called


def discrimination(record: Analysis) -> Figure | None:
    """Of two classes, a curve for each set; of more, one for each class in the quoted set."""
    best, positive = best_first(record)[0], record.task.positive
    if len(record.classes) > len(COLOURS):
        return None
    lines = [(name, name, positive) for name in record.scored_partitions]
    if positive is None:
        lines = [(label, lines[-1][1], at) for at, label in enumerate(record.classes)]
    figure, (roc, precision) = panels(2, 7.4, 3.3)
    for colour, (name, partition, label) in zip(COLOURS, lines, strict=False):
        outcome = Scorer(record, partition).outcomes(best)[0]
        is_positive = outcome.truth == label
        if outcome.scores is not None and 0 < is_positive.mean() < 1:
            false, found, ppv = operating_points(is_positive, outcome.scores[:, label])
            roc.plot([0, *false], [0, *found], color=colour, label=short(name))
            precision.step([0, *found], [ppv[0], *ppv], color=colour)
            precision.axhline(is_positive.mean(), color=colour, linestyle=":", linewidth=0.8)
    roc.plot([0, 1], [0, 1], ":", color=GREY, linewidth=0.8, label="chance")
    roc.set(title="ROC", xlabel="1 − specificity", ylabel="Sensitivity")
    precision.set(title="Precision and recall", xlabel="Sensitivity", ylabel="PPV")
    for axes in (roc, precision):
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal")
    figure.legend(loc="outside right upper")
    return figure


def calibration(tables: Tables) -> Figure | None:
    if "calibration" not in tables:
        return None
    figure, [axes] = panels(1, 4.6, 3.3)
    axes.plot([0, 1], [0, 1], ":", color=GREY, linewidth=0.8, label="perfect")
    partitions = tables["calibration"].groupby("part", sort=False)
    for colour, (name, bins) in zip(COLOURS, partitions, strict=False):
        axes.plot(bins.stated, bins.observed, "o-", color=colour, label=short(name))
    axes.set(xlabel="Stated probability", ylabel="Observed share")
    figure.legend(loc="outside right upper")
    return figure
