"""95% intervals that treat donors, not tiles or folds, as the sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import stdtrit

from histodap.compute.arrays import Array, cross_count
from histodap.tasks.base import Metric, Outcome, WeightedMetric
from histodap.tasks.classification import RankMetric

Agreement = Literal["agrees", "disagrees", "inconclusive", "undefined"]
# Allowances, for donors with many samples and with one call each: see docs/methods.md.
_UNSEEN_DONOR, _UNSEEN_CALL = 0.3, 0.7
_FINAL_GAIN, _FINAL_CALL_GAIN = 1 / 3, 1.0
_REFITTING, _MIXED_SCALES, _NORMAL = 0.5, 0.6, 1.96
CROSS_VALIDATED_NULL_VARIANCE = 2.0
"""Without signal, two samples each sway the model that tests the other, so a pair counts twice."""
_RESAMPLES = 1000
_VALUES_PER_JACKKNIFE, _FEWEST_BLOCKS = 1_000_000, 30


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


UNDEFINED = Estimate(np.nan, np.nan, np.nan)


@dataclass(frozen=True)
class Jackknife:
    repeats: Array
    """The score of each repeat."""
    without: Array
    """The score without each donor, averaged over repeats."""
    counts: Array
    """(donors, classes) samples."""
    effective: float
    """How many equal donors would bear on the score as these do."""
    is_one_call_each: bool
    """Whether most donors are simply right or wrong, as when their tiles are pooled."""
    is_of_ranks: bool
    is_retested: bool
    """Whether every repeat tests the same samples, so that repeats differ by refitting alone."""

    def refitting(self, scores: Array) -> float:
        """The variance that other folds would add. The jackknife has that of other samples."""
        return float(scores.var() / (1 if self.is_retested else len(scores)))

    @property
    def value(self) -> float:
        return float(self.repeats.mean())

    @property
    def variance(self) -> float:
        return float((len(self.without) - 1) * self.without.var())

    @property
    def t(self) -> float:
        return float(stdtrit(max(1, len(self.without) - 1), 0.975))


def jackknife(
    metric: Metric,
    outcomes: Sequence[Outcome],
    as_published: bool = False,
    paired: Sequence[Outcome] = (),
    in_blocks: bool = False,
) -> Jackknife:
    """`outcomes` has one for each repeat. `as_published` ignores rare classes and pooling.

    `paired` are outcomes on the same donors, whose jackknife must leave out the same ones.
    `in_blocks` leaves them out as for a WeightedMetric, to pair this metric with one.
    """
    n_clusters = 1 + max(int(own.clusters.max()) for own in (*outcomes, *paired))
    shape = n_clusters, 1 + max(int(_classes(own).max()) for own in outcomes)
    counts = np.sum([cross_count(own.clusters, _classes(own), shape) for own in outcomes], axis=0)
    shares = sum(np.bincount(o.clusters, metric.shares(o), n_clusters) for o in outcomes)
    blocks = n_clusters
    # A WeightedMetric is computed anew each time, so very many donors are left out in blocks.
    if in_blocks or isinstance(metric, WeightedMetric):
        longest = max(len(own.truth) for own in (*outcomes, *paired))
        blocks = min(n_clusters, max(_FEWEST_BLOCKS, _VALUES_PER_JACKKNIFE // longest))
    blocked = [replace(own, clusters=own.clusters % blocks) for own in outcomes]
    return Jackknife(
        np.array([metric(own) for own in outcomes]),
        np.mean([metric.leave_one_out(own, blocks) for own in blocked], axis=0),
        counts.astype(float),
        float(_effective(counts.sum(axis=1) if as_published else np.asarray(shares))),
        not as_published and np.median(counts.sum(axis=1)) <= len(outcomes),
        isinstance(metric, RankMetric),
        all(np.array_equal(own.clusters, outcomes[0].clusters) for own in outcomes),
    )


def _classes(outcome: Outcome) -> Array:
    """Values and times are all of one."""
    return outcome.truth if outcome.truth.dtype.kind in "iu" else np.zeros(len(outcome.truth), int)


def interval_of(metric: Metric, spread: Jackknife, cross_validated: bool) -> Estimate:
    if np.isfinite(metric.lowest):
        found = interval(spread, metric.lowest, cross_validated)
    else:
        found = _error_interval(metric, spread, cross_validated)
    if cross_validated and isinstance(metric, WeightedMetric) and metric.final_gain:
        gain = metric.final_gain * (1 - found.value) / spread.effective**0.5
        return replace(found, high=min(1.0, found.high + gain))
    return found


def _error_interval(metric: Metric, spread: Jackknife, cross_validated: bool) -> Estimate:
    """An error has no upper bound, so its interval is on the log scale."""
    error = abs(spread.value - metric.best)
    if len(spread.without) < 2 or not error:
        return Estimate(spread.value, np.nan, np.nan)
    variance = spread.variance * (1 + _REFITTING * cross_validated) + spread.refitting(
        spread.repeats
    )
    ends = error * np.exp(np.array([-1, 1]) * spread.t * np.sqrt(variance) / error)
    return Estimate(spread.value, *sorted((metric.best + np.sign(metric.lowest) * ends).tolist()))


def _effective(counts: Array) -> Array:
    """How many equal donors would weigh as these do (Kish)."""
    return np.asarray(counts.sum(axis=0) ** 2 / (counts**2).sum(axis=0))


def interval(spread: Jackknife, lowest: float = -1.0, cross_validated: bool = False) -> Estimate:
    """For the final model's score on new donors. The score runs from `lowest` to 1.

    A jackknife on the atanh scale, with allowances that docs/methods.md explains and
    benchmarks/calibration.py measures.
    """
    if len(spread.without) < 2:
        return Estimate(spread.value, lowest, 1.0)
    stretch = 2 / (1 - lowest)
    value, variance = 1 - (1 - spread.value) * stretch, spread.variance * stretch**2
    # The cohort may have missed a rare donor on whom the model fails, so part of one is added.
    unseen = (_UNSEEN_CALL if spread.is_one_call_each else _UNSEEN_DONOR) / spread.effective
    centre, variance = value / (1 + unseen), variance + unseen**2
    gain, upward = 0.0, _NORMAL
    if cross_validated:
        if spread.is_one_call_each:  # each donor also sways the models that test all the others
            variance *= 1 + _REFITTING * (1 - max(0, value))
            # The folds' scores are on slightly different scales, which costs their pooled ranking.
            upward += _MIXED_SCALES * spread.is_of_ranks
        variance += spread.refitting(spread.repeats) * stretch**2
        # The final model learns from more donors than a fold's; that tells when a class has few.
        scarcity = np.mean(1 / _effective(spread.counts[:, spread.counts.any(axis=0)]))
        gain = _FINAL_CALL_GAIN if spread.is_one_call_each else _FINAL_GAIN
        gain *= scarcity * (1 - spread.value)
    error = np.sqrt(variance) / (1 - centre**2)
    # Errors cluster in a few donors, so it is the lower end that needs Student's heavier tail.
    low, high = (
        1 - (1 - np.tanh(np.arctanh(centre) + error * np.array([-spread.t, upward]))) / stretch
    )
    return Estimate(
        spread.value, min(spread.value, float(low)), min(1.0, float(max(spread.value, high) + gain))
    )


def paired_interval(
    first: Jackknife, second: Jackknife, is_bounded: bool = True, cross_validated: bool = False
) -> Estimate:
    """First minus second, for two models scored on the same donors."""
    shared = min(len(first.repeats), len(second.repeats))
    refitting = first.refitting(first.repeats[:shared] - second.repeats[:shared])
    gap = replace(
        first,
        repeats=np.array([first.value - second.value]),
        without=first.without - second.without,
    )
    variance = gap.variance * (CROSS_VALIDATED_NULL_VARIANCE if cross_validated else 1)
    reach = gap.t * np.sqrt(variance + refitting) if len(gap.without) > 1 else np.inf
    limit = 2.0 if is_bounded else np.inf
    return Estimate(gap.value, max(-limit, gap.value - reach), min(limit, gap.value + reach))


def difference(first: Estimate, second: Estimate) -> Estimate:
    """First minus second, for independent scores, keeping their asymmetry (Zou's MOVER)."""
    value = first.value - second.value
    below = np.hypot(first.value - first.low, second.high - second.value)
    above = np.hypot(first.high - first.value, second.value - second.low)
    return Estimate(value, float(value - below), float(value + above))


def agreement(gap: Estimate, margin: float) -> Agreement:
    if np.isnan(gap.low):
        return "undefined"
    if -margin <= gap.low and gap.high <= margin:
        return "agrees"
    return "disagrees" if gap.low > 0 or gap.high < 0 else "inconclusive"


def growth_to_settle(gap: Estimate, margin: float) -> float:
    """How many times larger both sets must be for a verdict, if the difference stays as it is."""
    clearance = max(margin - abs(gap.value), abs(gap.value))
    return float(((gap.high - gap.low) / 2 / clearance) ** 2)


def studentized_bootstrap(scores: Array, rng: np.random.Generator) -> Estimate:
    """The published interval on fold scores. Folds share their tiles, so it is far too narrow."""
    mean, spread = float(scores.mean()), scores.std(ddof=1)
    draws = rng.choice(scores, (_RESAMPLES, len(scores)))
    draws = draws[np.ptp(draws, axis=1) > 0]
    if not len(draws):
        return Estimate(mean, mean, mean)
    upper, lower = np.quantile(
        (draws.mean(axis=1) - mean) / draws.std(axis=1, ddof=1), [0.975, 0.025]
    )
    return Estimate(
        mean, max(-1.0, float(mean - upper * spread)), min(1.0, float(mean - lower * spread))
    )


def naive_agreement(internal: Estimate, external: float) -> Agreement:
    """The published rule, which ignores the external score's own error."""
    if np.isnan(internal.low + external):
        return "undefined"
    return "agrees" if internal.low <= external <= internal.high else "disagrees"
