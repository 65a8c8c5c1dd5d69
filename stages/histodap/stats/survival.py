"""The tables that only a survival study has: events, hazard ratios and Kaplan-Meier curves."""

from collections.abc import Iterator, Sequence

import numpy as np

from histodap.compute.arrays import Array
from histodap.stats.intervals import CROSS_VALIDATED_NULL_VARIANCE, UNDEFINED, Estimate
from histodap.stats.predictions import Analysis, ModelKey
from histodap.stats.scoring import Scorer
from histodap.stats.tables import Row, Rows, estimate_columns, linked
from histodap.tasks.base import Outcome
from histodap.tasks.hazards import PartialLikelihood
from histodap.tasks.survival import RISK_GROUPS, count_events

_NEWTON_STEPS, _NUDGE = 30, 1e-4


def rows(predictions: Analysis, chosen: Sequence[ModelKey], best: ModelKey) -> Rows:
    return {
        "hazards": (["part"], _hazards(predictions, best)),
        "at_risk": (["part", "group", "time"], _at_risk(predictions, best)),
    }


def each_donor_once(outcomes: Sequence[Outcome]) -> Outcome:
    """Each donor's first test, with a fold for each model that made one."""
    parts = [(o.truth, o.predicted, o.clusters, o.scores) for o in outcomes]
    count = 1 + max(0 if o.folds is None else int(o.folds.max()) for o in outcomes)
    folds = [
        at * count + (0 * o.clusters if o.folds is None else o.folds)
        for at, o in enumerate(outcomes)
    ]
    truth, calls, clusters, scores = (np.concatenate(own) for own in zip(*parts, strict=True))
    joined = Outcome(truth, calls, clusters, scores, np.concatenate(folds))
    return joined.take(np.unique(clusters, return_index=True)[1])


def hazard_ratio(outcome: Outcome, cross_validated: bool = False) -> Estimate:
    """Per standard deviation of risk, by a Cox model stratified by fold, with Wald's interval.

    `cross_validated` widens it for the training samples that the folds share.
    """
    assert outcome.scores is not None
    parts = [own for own in outcome.by_fold() if own.scores is not None and np.ptp(own.scores)]
    risks = [np.asarray(own.scores, float) for own in parts]
    risks = [(own - own.mean()) / own.std(ddof=1) for own in risks]
    likelihoods = [PartialLikelihood(own.truth, np.ones((len(own.truth), 1))) for own in parts]

    def slope(log_ratio: float) -> float:
        pairs = zip(likelihoods, risks, strict=True)
        return float(sum((own(log_ratio * z)[1] * z).sum() for own, z in pairs))

    found = 0.0
    for _ in range(_NEWTON_STEPS):
        information = (slope(found + _NUDGE) - slope(found - _NUDGE)) / (2 * _NUDGE)
        if information < 1e-6:
            break
        step = slope(found) / information
        found -= float(np.clip(step, -1, 1))
        if abs(step) < 1e-8:
            information /= CROSS_VALIDATED_NULL_VARIANCE if cross_validated else 1
            return Estimate(*np.exp(found + np.array([0, -1.96, 1.96]) / information**0.5).tolist())
    return UNDEFINED


def kaplan_meier(truth: Array) -> tuple[Array, Array]:
    """Each distinct time, and the share that is free of the event just after it."""
    times, tie, sizes = np.unique(truth[:, 0], return_inverse=True, return_counts=True)
    return times, (1 - np.bincount(tie, truth[:, 1]) / sizes[::-1].cumsum()[::-1]).cumprod()


def risk_groups(outcome: Outcome) -> dict[str, Array]:
    """The truth of each group that has anyone."""
    assert outcome.scores is not None
    is_high = outcome.scores[:, 0] > 0
    groups = zip(RISK_GROUPS, (~is_high, is_high), strict=True)
    return {name: outcome.truth[own] for name, own in groups if own.any()}


def time_marks(longest: float) -> Array:
    """Up to seven round times."""
    power = 10 ** np.floor(np.log10(longest / 6 or 1))
    step = next(own * power for own in (1, 2, 5, 10) if longest / (own * power) < 7)
    return np.asarray(step * np.arange(longest // step + 1))


def _hazards(predictions: Analysis, best: ModelKey) -> Iterator[Row]:
    for partition in predictions.quotable_evaluations:
        scorer = Scorer(predictions, partition).by_donor()
        outcome = each_donor_once(scorer.outcomes(best))
        values: Row = {"count": len(outcome.truth), "events": count_events(outcome)}
        values |= estimate_columns("hazard_ratio", hazard_ratio(outcome, scorer.has_folds))
        yield {"part": partition} | linked(values, [partition], best)


def _at_risk(predictions: Analysis, best: ModelKey) -> Iterator[Row]:
    for partition in predictions.scored_partitions:
        outcome = each_donor_once(Scorer(predictions, partition).by_donor().outcomes(best))
        for group, truth in risk_groups(outcome).items():
            times, shares = kaplan_meier(truth)
            for mark in time_marks(outcome.truth[:, 0].max()):
                count = int((truth[:, 0] >= mark).sum())
                free = np.append(1, shares)[np.searchsorted(times, mark, "right")]
                values = {"at_risk": count, "event_free": free if count else np.nan}
                key = {"part": partition, "group": group, "time": f"{mark:g}"}
                yield key | linked(values, [partition], best)
