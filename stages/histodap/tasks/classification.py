"""Predicting one of several classes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from histodap.compute.arrays import Array
from histodap.errors import HistodapError, format_list, suggest
from histodap.samples import INTERNAL
from histodap.tasks import metrics
from histodap.tasks.base import Metric, Outcome, Task, WeightedMetric
from histodap.tasks.likelihoods import SoftmaxLikelihood

MAX_CLASSES = 500
SAME_PREVALENCE = 0.05
"""The share of samples that would have to change class for two sets' mixes to match."""


def _alike(outcome: Outcome) -> Array:
    return np.ones(len(outcome.truth))


def _by_class(outcome: Outcome) -> Array:
    return np.asarray(1 / np.bincount(outcome.truth)[outcome.truth])


@dataclass(frozen=True)
class CountMetric:
    """A metric of the counts per class, which add up over clusters and so jackknife cheaply."""

    from_tallies: Callable[[Array], Array]
    n_classes: int
    lowest: float = 0.0
    shares: Callable[[Outcome], Array] = _by_class
    needs_two_classes: bool = False
    best: ClassVar[float] = 1.0

    def __call__(self, outcome: Outcome) -> float:
        totals = metrics.total_tally(outcome.truth, outcome.predicted, self.n_classes)
        return float(self.from_tallies(totals))

    def is_defined(self, outcome: Outcome) -> bool:
        """MCC is 0 / 0 where the truth or the prediction is one class throughout."""
        if self.from_tallies is metrics.mcc:
            return bool(np.ptp(outcome.truth) and np.ptp(outcome.predicted))
        if self.needs_two_classes and not np.ptp(outcome.truth):
            return False
        return bool(self.shares(outcome).any())

    def leave_one_out(self, outcome: Outcome, n_clusters: int) -> Array:
        tallies = self._tallies(outcome, n_clusters)
        return self.from_tallies(tallies.sum(axis=0) - tallies)

    def weighted(self, outcome: Outcome, weights: Array) -> Array:
        return self.from_tallies(np.tensordot(weights, self._tallies(outcome, weights.shape[1]), 1))

    def _tallies(self, outcome: Outcome, n_clusters: int) -> Array:
        shape = n_clusters, self.n_classes
        return metrics.tally(outcome.truth, outcome.predicted, outcome.clusters, shape)


@dataclass(frozen=True)
class RankMetric(WeightedMetric):
    """A metric of the order of the scores: the positive class's, or the mean over classes."""

    from_counts: Callable[[Array, Array], Array]
    positive: int | None

    def is_defined(self, outcome: Outcome) -> bool:
        return outcome.scores is not None and bool(np.ptp(outcome.truth))

    def shares(self, outcome: Outcome) -> Array:
        return _by_class(outcome)

    def of_units(self, outcome: Outcome, weights: Array) -> Array:
        assert outcome.scores is not None
        labels = np.unique(outcome.truth) if self.positive is None else [self.positive]
        counts = (
            metrics.counts_by_score(outcome.truth == own, outcome.scores[:, own], weights)
            for own in labels
        )
        return _mean_where_defined([self.from_counts(*own) for own in counts])


@dataclass(frozen=True)
class Auroc(RankMetric):
    from_counts: Callable[[Array, Array], Array] = metrics.auroc
    positive: int | None = None

    def leave_one_out(self, outcome: Outcome, n_clusters: int) -> Array:
        assert outcome.scores is not None
        truth, scores, clusters = outcome.truth, outcome.scores, outcome.clusters
        by_class = [
            metrics.auroc_without_each(truth == own, scores[:, own], clusters, n_clusters)
            for own in np.unique(truth)
        ]
        return np.nan_to_num(_mean_where_defined(by_class), nan=self(outcome))


def _mean_where_defined(by_class: list[Array]) -> Array:
    return np.asarray(np.ma.masked_invalid(by_class).mean(axis=0).filled(np.nan))


class Classification(Task):
    name, default_head, control_head = "classification", "logistic", "ridge classifier"
    headline, compared = ("mcc", "acc"), ("auroc", "mcc")
    by_subgroup = ("auroc", "mcc", "sensitivity", "specificity")
    stratified_by, learns_per_tile = "class", True
    site_dependent_metrics = ("mcc", "auroc", "average_precision")
    likelihood = SoftmaxLikelihood

    def __init__(self, classes: list[str], positive: int | None = None) -> None:
        """`positive` is, of two classes, the one to find. Metrics of more are averaged."""
        self.classes = self.labels = self.outputs = classes
        self.positive = positive

    @classmethod
    def of(cls, samples: pd.DataFrame, positive: str | None = None) -> Self:
        classes = sorted(samples.label[samples.part == INTERNAL].unique())
        if len(classes) < 2:
            raise HistodapError(
                f"a study needs two classes or more to learn, and has: {format_list(classes)}"
            )
        if len(classes) > MAX_CLASSES:
            raise HistodapError(f"{len(classes):,} classes; the limit is {MAX_CLASSES}")
        for partition, labels in samples.groupby("part").label:
            if unseen := sorted(set(labels) - set(classes)):
                raise HistodapError(
                    f"the test set {partition!r} has labels never seen in training: "
                    f"{format_list(map(repr, unseen))}. Map them with `labels`, or leave them out; "
                    f"the classes are {format_list(classes)}"
                )
        if positive is not None and (positive not in classes or len(classes) != 2):
            raise HistodapError(
                f"`positive` must be one of two classes; {suggest(positive, classes)}"
            )
        if len(classes) > 2:
            return cls(classes)
        # Of equals the later, as in scikit-learn.
        sizes = samples.label[samples.part == INTERNAL].value_counts()
        return cls(classes, classes.index(positive or min(reversed(classes), key=sizes.get)))

    @property
    def metrics(self) -> Mapping[str, Metric]:
        count, positive = len(self.classes), self.positive

        def rate(per_class: Callable[[Array], Array], among: str, is_positive: bool) -> Metric:
            """A share of the units whose truth or prediction is, or is not, the positive class."""
            metric = CountMetric(partial(metrics.of_class, per_class, positive), count)
            if positive is None:
                # With one class there is no "rest", which only a recall can do without.
                return replace(metric, needs_two_classes=per_class is not metrics.recalls)
            return replace(
                metric, shares=lambda own: (getattr(own, among) == positive) == is_positive
            )

        return {
            "mcc": CountMetric(metrics.mcc, count, -1),
            "acc": CountMetric(metrics.accuracy, count, shares=_alike),
            "balanced_acc": CountMetric(metrics.balanced_accuracy, count),
            "auroc": Auroc(),
            "average_precision": RankMetric(metrics.average_precision, positive),
            "sensitivity": rate(metrics.recalls, "truth", True),
            "specificity": rate(metrics.specificities, "truth", False),
            "ppv": rate(metrics.precisions, "predicted", True),
            "npv": rate(metrics.negative_predictive_values, "predicted", False),
        }

    def like_with_like(self, inside: Outcome, outside: Outcome) -> tuple[str, Metric] | None:
        """MCC moves with prevalence, so where that differs, a metric that does not."""
        count = len(self.classes)
        ours, theirs = (
            np.bincount(o.truth, minlength=count) / len(o.truth) for o in (inside, outside)
        )
        if theirs.all() and np.abs(ours - theirs).sum() / 2 <= SAME_PREVALENCE:
            return None
        return "informedness", CountMetric(partial(metrics.informedness, theirs > 0), count, -1)

    def derived(self, scores: Mapping[str, float]) -> dict[str, float]:
        return {"acc_times_balanced": scores["acc"] * scores["balanced_acc"]}

    @staticmethod
    def prediction_columns(outputs: Sequence[Any], calls: Array, scores: Array) -> dict[str, Array]:
        by_class = {f"p_{name}": scores[:, at].astype(float) for at, name in enumerate(outputs)}
        return {"predicted": np.asarray(outputs)[calls], **by_class}
