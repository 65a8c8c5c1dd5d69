"""Harrell's C-index, over the pairs of one fold: two models' risks are not on one scale."""

import numpy as np

from histodap.compute.arrays import Array, encode_sorted
from histodap.tasks.base import Outcome, WeightedMetric

_ALL_PAIRS = 1500


class Concordance(WeightedMetric):
    def of_units(self, outcome: Outcome, weights: Array) -> Array:
        assert outcome.scores is not None
        folds = np.zeros(len(outcome.truth), int) if outcome.folds is None else outcome.folds
        counts = np.zeros((2, len(weights)))
        for fold in np.unique(folds):
            own = folds == fold
            counts += pair_counts(outcome.truth[own], outcome.scores[own, 0], weights[:, own])
        return np.asarray(counts[0] / np.where(counts[1] > 0, counts[1], np.nan))

    def shares(self, outcome: Outcome) -> Array:
        return outcome.truth[:, 1]


def pair_counts(truth: Array, risks: Array, weights: Array) -> Array:
    """The weight of concordant and of comparable pairs, for each row of `weights`.

    An event is comparable with all that outlast it, and with a censoring at its own time. A tie
    in risk counts half.
    """
    turns, ranks = 2 * encode_sorted(truth[:, 0]) + (truth[:, 1] == 0), encode_sorted(risks)
    earlier = weights * truth[:, 1]
    if len(ranks) <= _ALL_PAIRS:
        outlasts = (turns[:, None] > turns).astype(float)
        agrees = outlasts * (1 + np.sign(ranks - ranks[:, None])) / 2
        return np.array([((weights @ own) * earlier).sum(axis=1) for own in (agrees, outlasts)])

    def pairs(groups: Array, first: Array, second: Array) -> Array:
        keys = groups * (turns.max() + 1) + turns
        order = np.argsort(keys)
        keys, sums = keys[order], second[:, order].cumsum(axis=1)
        ends = np.searchsorted(keys, [keys, (groups[order] + 1) * (turns.max() + 1) - 1], "right")
        return np.asarray(
            (first[:, order] * (sums[:, ends[1] - 1] - sums[:, ends[0] - 1])).sum(axis=1)
        )

    # Two ranks that differ do so first in one bit, so each bit settles its own pairs.
    concordant = pairs(ranks, earlier, weights) / 2
    for bit in range(int(ranks.max()).bit_length()):
        is_higher = (ranks >> bit) & 1
        concordant += pairs(ranks >> (bit + 1), earlier * is_higher, weights * (1 - is_higher))
    return np.array([concordant, pairs(0 * ranks, earlier, weights)])
