"""Whether a test set, or else the held-out sites, confirm cross-validation."""

import math
from copy import copy

import numpy as np

from histodap.stats import intervals
from histodap.stats.intervals import UNDEFINED
from histodap.stats.predictions import Analysis, ModelKey
from histodap.stats.scoring import Scorer
from histodap.stats.sites import SiteEffect, estimate_site_drop
from histodap.stats.tables import Row, estimate_columns

NO_EXTERNAL = "no external set"


def agreement(inside: Scorer, outside: Scorer | None, model: ModelKey) -> Row:
    settings, verdict, needed = inside.predictions.settings, NO_EXTERNAL, np.nan
    internal = inside.estimate(model)
    external = outside.estimate(model) if outside else UNDEFINED
    gap = main_gap = intervals.difference(internal, external)
    task = inside.predictions.task
    compared = outside and task.main
    is_published = inside.predictions.scores_as_published or settings.interval == "paper"
    if (
        outside
        and not (np.isnan(main_gap.low) or is_published)
        and (other := task.like_with_like(inside.outcomes(model)[0], outside.outcomes(model)[0]))
    ):
        (compared, metric), both = other, [copy(inside), copy(outside)]
        for scorer in both:
            scorer.metrics = {compared: metric}
        gap = intervals.difference(*(scorer.over_donors(model, compared) for scorer in both))
    if outside and settings.interval == "paper":
        verdict = intervals.naive_agreement(internal, external.value)
    elif outside:
        verdict = intervals.agreement(gap, settings.margin)
    if outside and verdict == "inconclusive":
        present = inside.clusters.max() + outside.clusters.max() + 2
        growth = max(1.2, intervals.growth_to_settle(gap, settings.margin))
        needed = math.ceil(present * growth / 10) * 10
    return {
        **estimate_columns(f"{task.main}_difference", main_gap),
        "agreement": verdict,
        "donors_to_settle": needed,
        "agreement_metric": compared,
        **estimate_columns("agreement_difference", gap),
    }


def judge_agreement_with_sites(predictions: Analysis, model: ModelKey, effect: SiteEffect) -> Row:
    """For a study without a test set. Only the permutation test can give `disagrees`."""
    metric = predictions.task.main
    drop = estimate_site_drop(predictions, model, metric)
    verdict = intervals.agreement(drop, predictions.settings.margin)
    if effect.is_found:
        verdict = "disagrees"
    elif verdict == "disagrees":
        # Uneven prevalence alone lowers the score within a site, and the test allows for that.
        verdict = "inconclusive"
    row = {"agreement": verdict, "agreement_metric": metric}
    return row | estimate_columns("agreement_difference", drop)
