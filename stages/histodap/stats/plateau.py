"""Reads a learning curve: whether it levels off, still rises, falls, or allows no verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import stdtrit

from histodap.stats.intervals import Estimate, Jackknife, jackknife
from histodap.stats.tables import Row
from histodap.tasks.base import Metric, Outcome

ALPHA = 0.04
"""One-sided, for each finding."""


def find_plateau(
    curve: Mapping[int, Sequence[Outcome]], accuracy: Metric, margin: float, has_interval: bool
) -> Row:
    """`curve` holds each replicate's outcome on the test set, by ascending size."""
    spreads = {size: jackknife(accuracy, outcomes) for size, outcomes in curve.items()}
    largest = max(curve)
    guesses = [
        replace(outcome, predicted=np.full_like(outcome.truth, np.bincount(outcome.truth).argmax()))
        for outcome in curve[largest]
    ]
    guessing = jackknife(accuracy, guesses)
    finding, size = "not checked", largest
    if has_interval and len(guessing.without) > 1:
        finding, size = _judge_curve(spreads, guessing, margin)
    best_size = max(spreads, key=lambda size: spreads[size].value)
    return {
        "finding": finding,
        "size": size,
        "acc": spreads[size].value,
        "best_size": best_size,
        "best_acc": spreads[best_size].value,
        "acc_commonest": guessing.value,
    }


def _judge_curve(
    spreads: Mapping[int, Jackknife], guessing: Jackknife, margin: float
) -> tuple[str, int]:
    """The finding, and the size that it refers to."""
    *smaller, largest = spreads
    gains = [_estimate_gain(spread, guessing, len(spreads)) for spread in spreads.values()]
    if all(gain.low <= 0 for gain in gains):
        return "at chance", largest
    losses = [_estimate_gain(spreads[size], spreads[largest], len(smaller)) for size in smaller]
    if any(loss.low > 0 and loss.value > margin for loss in losses):
        return "falls again", largest
    # A fixed sequence of tests, from the largest size down, needs no correction for their number.
    sufficient = largest
    for size in reversed(smaller):
        larger = (spread for other, spread in spreads.items() if other > size)
        if any(_estimate_gain(spread, spreads[size]).high > margin for spread in larger):
            break
        sufficient = size
    if sufficient < largest:
        return "levels off", sufficient
    is_rising = _estimate_gain(spreads[largest], spreads[smaller[-1]]).low > 0
    return "still rising" if is_rising else "unclear", largest


def _estimate_gain(first: Jackknife, second: Jackknife, test_count: int = 1) -> Estimate:
    """First minus second, with one-sided bounds for both the test donors and the replicates."""
    gap = replace(
        first, repeats=first.repeats - second.repeats, without=first.without - second.without
    )
    level = 1 - ALPHA / test_count
    replicate_count = len(gap.repeats)
    half_width = np.hypot(
        stdtrit(len(gap.without) - 1, level) * np.sqrt(gap.variance),
        stdtrit(replicate_count - 1, level) * gap.repeats.std(ddof=1) / np.sqrt(replicate_count),
    )
    return Estimate(gap.value, gap.value - half_width, gap.value + half_width)
