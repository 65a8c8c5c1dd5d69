"""A metric that compares samples only with others of their fold."""

from dataclasses import dataclass

import numpy as np

from histodap.compute.arrays import Array, cross_count
from histodap.tasks.base import Metric, Outcome, WeightedMetric

MIN_FOLD_SIZE = 5


@dataclass(frozen=True)
class WithinFolds(WeightedMetric):
    """The weighted mean of `metric` over the folds.

    Each fold has its own model, whose level reflects the labels of the other folds. Pooled, that
    lowers a correlation or a ranking. If most samples are in folds that are too small or have one
    class, as in leave-one-out, the value is the pooled one.
    """

    metric: Metric
    lowest: float
    final_gain: float = 0.0

    def __call__(self, outcome: Outcome) -> float:
        return float(self.weighted(outcome, np.ones((1, outcome.clusters.max() + 1)))[0])

    def is_defined(self, outcome: Outcome) -> bool:
        return self.metric.is_defined(outcome) and bool(np.isfinite(self(outcome)))

    def shares(self, outcome: Outcome) -> Array:
        return self.metric.shares(outcome)

    def leave_one_out(self, outcome: Outcome, n_clusters: int) -> Array:
        values = self.weighted(outcome, 1 - np.eye(n_clusters))
        return np.asarray(np.nan_to_num(values, nan=self(outcome)))

    def weighted(self, outcome: Outcome, weights: Array) -> Array:
        folds = [
            fold
            for fold in outcome.by_fold()
            if len(fold.truth) >= MIN_FOLD_SIZE and np.ptp(fold.truth)
        ]
        if 2 * sum(len(fold.truth) for fold in folds) < len(outcome.truth):
            return self.metric.weighted(outcome, weights)
        values = np.array([self.metric.weighted(fold, weights) for fold in folds])
        fold_weights = np.array([_compute_fold_weight(fold, weights) for fold in folds])
        fold_weights[np.isnan(values)] = 0
        total = fold_weights.sum(axis=0)
        weighted_sum = (np.nan_to_num(values) * fold_weights).sum(axis=0)
        return np.asarray(weighted_sum / np.where(total > 0, total, np.nan))


def _compute_fold_weight(fold: Outcome, weights: Array) -> Array:
    """The number of ordered pairs with different labels per sample, for each row of `weights`."""
    cluster_count = weights.shape[1]
    if fold.truth.dtype.kind == "f":
        sizes = weights @ np.bincount(fold.clusters, minlength=cluster_count)
        return np.asarray((sizes - 1).clip(0))
    shape = (cluster_count, int(fold.truth.max()) + 1)
    class_sizes = weights @ cross_count(fold.clusters, fold.truth, shape)
    sizes = class_sizes.sum(axis=1)
    return np.asarray(sizes - (class_sizes**2).sum(axis=1) / sizes.clip(1))
