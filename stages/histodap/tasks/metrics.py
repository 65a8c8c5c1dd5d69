"""Classification metrics. Most take tallies of shape (..., 3, classes), and return (...)."""

from collections.abc import Callable

import numpy as np

from histodap.compute.arrays import Array, cross_count, encode_sorted


def tally(truth: Array, predicted: Array, clusters: Array, shape: tuple[int, int]) -> Array:
    """(clusters, 3, classes): per class, how many are right, are of it, and are predicted as it."""
    right = truth == predicted
    pairs = ((clusters[right], truth[right]), (clusters, truth), (clusters, predicted))
    return np.stack([cross_count(a, b, shape) for a, b in pairs], axis=1).astype(float)


def total_tally(truth: Array, predicted: Array, classes: int) -> Array:
    return np.asarray(tally(truth, predicted, np.zeros(len(truth), int), (1, classes))[0])


def _ratio(top: Array, bottom: Array) -> Array:
    return np.asarray(np.divide(top, bottom, out=np.zeros(np.shape(top)), where=bottom > 0))


def mcc(tallies: Array) -> Array:
    right, actual, predicted = np.moveaxis(tallies, -2, 0)
    count = actual.sum(axis=-1)
    covariance = right.sum(axis=-1) * count - (actual * predicted).sum(axis=-1)
    variances = (count**2 - (actual**2).sum(axis=-1)) * (count**2 - (predicted**2).sum(axis=-1))
    return _ratio(covariance, np.sqrt(variances.clip(0)))


def accuracy(tallies: Array) -> Array:
    return _ratio(tallies[..., 0, :].sum(axis=-1), tallies[..., 1, :].sum(axis=-1))


def recalls(tallies: Array) -> Array:
    return _ratio(tallies[..., 0, :], tallies[..., 1, :])


def precisions(tallies: Array) -> Array:
    return _ratio(tallies[..., 0, :], tallies[..., 2, :])


def specificities(tallies: Array) -> Array:
    right, actual, predicted = np.moveaxis(tallies, -2, 0)
    others = actual.sum(axis=-1, keepdims=True) - actual
    return _ratio(others - (predicted - right), others)


def balanced_accuracy(tallies: Array) -> Array:
    """The mean recall of the classes that occur."""
    return _ratio(recalls(tallies).sum(axis=-1), (tallies[..., 1, :] > 0).sum(axis=-1))


def informedness(is_shared: Array, tallies: Array) -> Array:
    """The mean recall of the shared classes, scaled so that chance is 0. Of two, Youden's J."""
    chance = 1 / len(is_shared)
    return np.asarray((balanced_accuracy(tallies[..., is_shared]) - chance) / (1 - chance))


def negative_predictive_values(tallies: Array) -> Array:
    right, actual, predicted = np.moveaxis(tallies, -2, 0)
    not_called = actual.sum(axis=-1, keepdims=True) - predicted
    return _ratio(not_called - (actual - right), not_called)


def of_class(per_class: Callable[[Array], Array], positive: int | None, tallies: Array) -> Array:
    """The positive class's value, or the mean over the classes that occur."""
    values, occurs = per_class(tallies), tallies[..., 1, :] > 0
    if positive is None:
        return np.asarray((values * occurs).sum(axis=-1) / occurs.sum(axis=-1).clip(1))
    return values[..., positive]


def counts_by_score(is_positive: Array, scores: Array, weights: Array) -> tuple[Array, Array]:
    """The weight of positives and of negatives at each distinct score, highest first.

    `weights` is (draws, samples), and both results are (draws, scores).
    """
    order = np.argsort(-scores, kind="stable")
    starts = np.flatnonzero(np.diff(scores[order], prepend=np.inf))
    ordered = weights[:, order]
    positives = ordered * is_positive[order]
    if len(starts) < len(scores):  # adding up ties is slow, and most scores have none
        positives, ordered = (np.add.reduceat(own, starts, axis=1) for own in (positives, ordered))
    return positives, ordered - positives


def auroc(positives: Array, negatives: Array) -> Array:
    above = positives.cumsum(axis=1) - positives / 2
    return _or_nan((negatives * above).sum(axis=1), positives.sum(axis=1) * negatives.sum(axis=1))


def auroc_without_each(is_positive: Array, scores: Array, clusters: Array, count: int) -> Array:
    """AUROC without each cluster in turn, by taking away the pairs that it has a part in."""

    def wins(keys: Array, rivals: Array) -> Array:
        ordered = np.sort(rivals)
        return np.asarray(ordered.searchsorted(keys) + ordered.searchsorted(keys, "right")) / 2

    ranks, own, others = encode_sorted(scores), clusters[is_positive], clusters[~is_positive]
    positives, negatives = np.bincount(own, minlength=count), np.bincount(others, minlength=count)
    won = np.bincount(own, wins(ranks[is_positive], ranks[~is_positive]), count)
    lost = np.bincount(others, wins(-ranks[~is_positive], -ranks[is_positive]), count)
    # A pair within one cluster is in both of those.
    keys, earlier = clusters.astype(np.int64) * len(ranks) + ranks, negatives.cumsum() - negatives
    within = np.bincount(own, wins(keys[is_positive], keys[~is_positive]) - earlier[own], count)
    pairs = (len(own) - positives) * (len(others) - negatives)
    return _or_nan(won.sum() - won - lost + within, pairs)


def average_precision(positives: Array, negatives: Array) -> Array:
    precision = _ratio(positives.cumsum(axis=1), (positives + negatives).cumsum(axis=1))
    return _or_nan((positives * precision).sum(axis=1), positives.sum(axis=1))


def _or_nan(top: Array, bottom: Array) -> Array:
    return np.where(bottom > 0, _ratio(top, bottom), np.nan)
