"""How much of a cross-validated score is owed to picking the best of several models.

The choice is bootstrapped over the out-of-fold predictions (Tsamardinos et al. 2018): it is made
on a resample of the donors, and judged on those that the resample left out.
"""

from collections.abc import Sequence

import numpy as np

from histodap.compute.arrays import Array, rng_for
from histodap.stats.intervals import Estimate
from histodap.stats.predictions import ModelKey
from histodap.stats.scoring import Scorer

RESAMPLES = 200


def optimism(scorer: Scorer, chosen: ModelKey, candidates: Sequence[ModelKey]) -> dict[str, float]:
    """For each metric, how far the chosen model is ahead of the resamples' choices, left out."""
    if len(candidates) < 2:
        return {}
    count, rng = scorer.clusters.max() + 1, rng_for(scorer.predictions.settings.seed, "selection")
    drawn = rng.multinomial(count, np.full(count, 1 / count), RESAMPLES).astype(float)

    def scores(model: ModelKey, metric: str, weights: Array) -> Array:
        values = [
            scorer.metrics[metric].weighted(o, weights) for o in scorer.defined(model, metric)
        ]
        return np.asarray(np.mean(values, axis=0)) if values else np.full(len(weights), np.nan)

    merits = np.nan_to_num(
        [scores(model, scorer.predictions.task.main, drawn) for model in candidates], nan=-np.inf
    )
    picks, left_out, found = merits.argmax(axis=0), (drawn == 0).astype(float), {}
    for metric in scorer.metrics:
        leads = np.zeros(RESAMPLES)
        for at in np.unique(picks):
            if candidates[at] != chosen:
                ours, theirs = (
                    scores(m, metric, left_out[picks == at]) for m in (chosen, candidates[at])
                )
                leads[picks == at] = ours - theirs
        better = np.sign(scorer.metrics[metric].best - scorer.metrics[metric].lowest)
        found[metric] = max(0.0, float(better * np.nan_to_num(leads).mean()))
    return found


def corrected(estimate: Estimate, lead: float, lowest: float) -> Estimate:
    """The upper end stays, since the chosen model may truly be the best."""
    if lowest == np.inf:  # an error, whose lower end stays
        return Estimate(estimate.value + lead, estimate.low, estimate.high + lead)
    value, low = np.maximum(lowest, [estimate.value - lead, estimate.low - lead])
    return Estimate(float(value), float(low), estimate.high)
