"""Scores one evaluation, per tile, slide or donor, with intervals over donors."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from histodap.compute.arrays import Array, encode_sorted, rng_for
from histodap.samples import Level, available_level, block_codes, group_codes
from histodap.spec.analysis import Unit
from histodap.splits.base import CROSS_VALIDATION
from histodap.stats import intervals
from histodap.stats.intervals import UNDEFINED, Estimate, Jackknife
from histodap.stats.predictions import BY_SITE, SITE_PERMUTATIONS, Analysis, ModelKey
from histodap.stats.voting import draw_order, mean_scores, vote
from histodap.tasks.base import Metric, Outcome, WeightedMetric
from histodap.tasks.within_folds import WithinFolds

MAIN = ""
"""Stands for the task's first metric."""


class Scorer:
    def __init__(
        self, predictions: Analysis, name: str, unit: Unit | None = None, only: Array | None = None
    ) -> None:
        """`only` marks the samples to score, out of all."""
        self.predictions, self.name = predictions, name
        self.evaluation, self.metrics = (
            predictions.evaluations[name],
            dict(predictions.task.metrics),
        )
        self._as_published = predictions.scores_as_published
        unit = None if predictions.is_pooled else unit or predictions.settings.unit
        self._combines_tiles = unit not in (None, "tile")
        self._tested = (self.evaluation.folds >= 0).any(axis=0)
        self._tested &= True if only is None else only[self.evaluation.rows]
        self.has_folds = bool(self.evaluation.folds.max() > 0 or len(self.evaluation.folds) > 1)
        self.samples = samples = predictions.samples.iloc[self.evaluation.rows[self._tested]]
        self.units = np.arange(len(samples))
        """Each tested sample's unit."""
        self.ranks = np.zeros(len(samples), int)
        """Each tile's place in a seeded order of its unit's tiles."""
        if unit and self._combines_tiles:
            self.units = (block_codes if self._as_published else group_codes)(samples, unit)
            order = np.argsort(group_codes(samples, "tile")) if "order" in samples else slice(None)
            rng = rng_for(predictions.settings.seed, "votes")
            self.ranks[order] = draw_order(self.units[order], rng)
        self.first_tiles = np.unique(self.units, return_index=True)[1]
        holds_out_sites = name in (BY_SITE, SITE_PERMUTATIONS) or (
            predictions.split == "site" and name == CROSS_VALIDATION
        )
        if holds_out_sites and not self._as_published:
            for metric_name in predictions.task.site_dependent_metrics:
                metric = self.metrics[metric_name]
                self.metrics[metric_name] = WithinFolds(metric, metric.lowest)
        level: Level = "site" if holds_out_sites and only is None else "donor"
        self.level: Level = available_level(samples, level)
        """What the intervals are taken over."""
        self.clusters = encode_sorted(group_codes(samples, self.level)[self.first_tiles])
        self.has_interval = (
            self._as_published or self.level != "tile" or predictions.level == "tile"
        )
        """Tiles without ids are not independent, unless the study's own split says so."""

    def _metric(self, name: str) -> Metric:
        return self.metrics[name or self.predictions.task.main]

    def outcomes(self, model: ModelKey, most_tiles: float = np.inf) -> list[Outcome]:
        """One for each repeat. Tiles combine by their scores, which only the first has."""
        evaluation, found = self.evaluation, []
        rows, scored = np.flatnonzero(self._tested), evaluation.scores.get(model, ())
        for at, folds in enumerate(evaluation.folds):
            if self._combines_tiles and not self._as_published and at >= len(scored):
                break
            # Published splits may each test other samples.
            asked = (folds[rows] >= 0) & (self.ranks < most_tiles)
            if not asked.any():
                continue
            own = slice(None) if asked.all() and len(rows) == len(folds) else rows[asked]
            outcome = Outcome(
                self.predictions.task.values(evaluation.truth[at, own]),
                evaluation.predicted[model][at, own],
                self.clusters[self.units[asked]],
                scored[at][own] if at < len(scored) else None,
                folds[own],
            )
            found.append(self._per_unit(outcome, asked) if self._combines_tiles else outcome)
        return found

    def _per_unit(self, tiles: Outcome, asked: Array) -> Outcome:
        _, first, units = np.unique(self.units[asked], return_index=True, return_inverse=True)
        scores = None if tiles.scores is None else mean_scores(tiles.scores, units)
        if self._as_published or scores is None:
            calls = vote(tiles.predicted, units, self.ranks[asked], len(self.predictions.classes))
        else:
            calls = scores.argmax(axis=1)
        return replace(tiles.take(first), predicted=calls, scores=scores)

    def beside(self, name: str) -> "Scorer":
        """Another evaluation, on the samples that this one tests."""
        only = np.zeros(len(self.predictions.samples), bool)
        only[self.evaluation.rows[self._tested]] = True
        return Scorer(self.predictions, name, only=only)

    def by_donor(self) -> "Scorer":
        """The same evaluation with donors as its clusters, also where the folds are by site."""
        return self.beside(self.name)

    def defined(self, model: ModelKey, metric: str = MAIN) -> list[Outcome]:
        """The outcomes that the metric is taken over; none if it is undefined in every repeat."""
        outcomes, own = self.outcomes(model), self._metric(metric)
        if isinstance(own, WeightedMetric):
            return list(filter(own.is_defined, outcomes))
        as_zero = self._as_published and metric in (MAIN, "mcc")
        return outcomes if as_zero or any(map(own.is_defined, outcomes)) else []

    def values(self, model: ModelKey, metric: str = MAIN, most_tiles: float = np.inf) -> Array:
        """The score of each repeat."""
        return np.array([self._metric(metric)(own) for own in self.outcomes(model, most_tiles)])

    def jackknife(self, model: ModelKey, metric: str = MAIN) -> Jackknife | None:
        if not (outcomes := self.defined(model, metric)):
            return None
        return intervals.jackknife(self._metric(metric), outcomes, self._as_published)

    def over_donors(self, model: ModelKey, metric: str = MAIN) -> Estimate:
        if not (spread := self.jackknife(model, metric)):
            return UNDEFINED
        estimate = intervals.interval_of(self._metric(metric), spread, self.has_folds)
        return estimate if self.has_interval else replace(UNDEFINED, value=estimate.value)

    def over_folds(self, model: ModelKey, metric: str = MAIN) -> Estimate:
        """The published interval."""
        if not (outcomes := self.defined(model, metric)):
            return UNDEFINED
        scores = [self._metric(metric)(own) for outcome in outcomes for own in outcome.by_fold()]
        rng = rng_for(self.predictions.settings.seed, "bootstrap")
        return intervals.studentized_bootstrap(np.array(scores), rng)

    def estimate(self, model: ModelKey, metric: str = MAIN) -> Estimate:
        """With the interval that the settings ask for. The published one needs folds."""
        is_published = self.predictions.settings.interval == "paper" and metric in (
            MAIN,
            "mcc",
            "acc",
        )
        return (self.over_folds if is_published and self.has_folds else self.over_donors)(
            model, metric
        )

    def versus(self, model: ModelKey, other: "Scorer", theirs: ModelKey, metric: str) -> Estimate:
        """This model's score less another's on the same samples."""
        ours = self.defined(model, metric)
        others = other.defined(theirs, metric)
        if not (ours and others and self.has_interval):
            return UNDEFINED
        # Only one of the two may compare within folds.
        metrics = (self._metric(metric), other._metric(metric))
        in_blocks = any(isinstance(function, WeightedMetric) for function in metrics)
        first, second = (
            intervals.jackknife(function, outcomes, self._as_published, [*ours, *others], in_blocks)
            for function, outcomes in zip(metrics, (ours, others), strict=True)
        )
        cross_validated = self.has_folds and not self._as_published
        return intervals.paired_interval(first, second, cross_validated=cross_validated)

    def merit(self, model: ModelKey) -> float:
        """The score by which models are chosen. An undefined one comes last."""
        if not self.defined(model):
            return -np.inf
        is_published = self.predictions.settings.interval == "paper"
        return self.estimate(model).value if is_published else float(self.values(model).mean())

    def candidates(self) -> Sequence[ModelKey]:
        """The models that a study chooses among."""
        heads = self.predictions.settings.heads or ()
        return sorted(model for model in self.evaluation.predicted if model.head in heads)


def best_per_head(predictions: Analysis, name: str = CROSS_VALIDATION) -> list[ModelKey]:
    """Each head, on each encoder, at its best internal score; of equals, with fewer features."""
    scorer = Scorer(predictions, name)
    return [
        max((m for m in scorer.candidates() if (m.encoder, m.head) == own), key=scorer.merit)
        for own in product(predictions.encoders, predictions.settings.heads or ())
    ]


def best_first(predictions: Analysis) -> list[ModelKey]:
    scorer = Scorer(predictions, CROSS_VALIDATION)
    return sorted(best_per_head(predictions), key=lambda model: -scorer.merit(model))
