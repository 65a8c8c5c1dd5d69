"""Whether a model has learned the site, and what it scores at a site that it has not seen."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from histodap.errors import format_list
from histodap.samples import INTERNAL, block_codes
from histodap.splits.base import CROSS_VALIDATION
from histodap.stats.association import cramers_v
from histodap.stats.intervals import Estimate
from histodap.stats.predictions import BY_SITE, SITE_PERMUTATIONS, Analysis, ModelKey, Predictions
from histodap.stats.scoring import Scorer
from histodap.stats.tables import Row, estimate_columns, linked
from histodap.stats.verdicts import Check
from histodap.tasks.base import TITLES

ALPHA = 0.04
MIN_GAP = 0.04
"""As a share of the range from chance to a perfect score."""
_ASSOCIATION_ALPHA = 0.02
_MIN_ERROR_REDUCTION = 0.75
_MIN_CLASS_SHARE = 0.1
_MANY_SITES = 10


class SiteEffect(NamedTuple):
    """The control head's score with the real sites held out, and its mean with permuted ones."""

    by_site: float
    permuted: float
    p: float
    is_found: bool


def measure_site_effect(predictions: Analysis) -> SiteEffect | None:
    """None if sites were not held out, or if no fold could be scored."""
    if SITE_PERMUTATIONS not in predictions.evaluations:
        return None
    scorer = Scorer(predictions, SITE_PERMUTATIONS, "tile")
    [model] = scorer.evaluation.predicted
    scores = scorer.values(model)
    if np.isnan(scores).any():
        return None
    p = float((scores <= scores[0] + 1e-9).mean())
    permuted = float(scores[1:].mean())
    is_large = permuted - scores[0] >= MIN_GAP * (1 - predictions.task.chance)
    return SiteEffect(float(scores[0]), permuted, p, bool(p <= ALPHA and is_large))


def compute_site_effect_rows(predictions: Analysis, effect: SiteEffect | None) -> Iterator[Row]:
    if effect:
        metric = predictions.task.main
        values = {
            f"{metric}_by_site": effect.by_site,
            f"{metric}_permuted": effect.permuted,
            "gap": effect.permuted - effect.by_site,
            "p": effect.p,
            "permutations": len(predictions.evaluations[SITE_PERMUTATIONS].folds) - 1,
            "verdict": "found" if effect.is_found else "not shown",
        }
        yield {"head": predictions.task.control_head} | linked(values, [SITE_PERMUTATIONS])


def _create_paired_scorers(predictions: Analysis) -> tuple[Scorer, Scorer]:
    """Ordinary cross-validation and that by site, on the same samples."""
    has_site = predictions.samples.site.notna().to_numpy()
    shared = Scorer(predictions, CROSS_VALIDATION, only=has_site)
    return shared, shared.beside(BY_SITE)


def estimate_site_drop(predictions: Analysis, model: ModelKey, metric: str) -> Estimate:
    shared, by_site = _create_paired_scorers(predictions)
    return shared.versus(model, by_site, model, metric)


def estimate_at_new_sites(
    predictions: Analysis, model: ModelKey, metric: str, effect: SiteEffect | None
) -> Estimate:
    """Where sites differ, they are the sample, so the interval covers one over sites as well."""
    estimate = _create_paired_scorers(predictions)[1].over_donors(model, metric)
    if not (effect and effect.is_found):
        return estimate
    over_sites = Scorer(predictions, BY_SITE).over_donors(model, metric)
    low = float(np.fmin(estimate.low, over_sites.low))
    high = float(np.fmax(estimate.high, over_sites.high))
    return Estimate(estimate.value, low, high)


def compute_site_rows(
    predictions: Analysis, models: Sequence[ModelKey], effect: SiteEffect | None
) -> Iterator[Row]:
    if BY_SITE not in predictions.evaluations:
        return
    shared = _create_paired_scorers(predictions)[0]
    for model in models:
        row: Row = {"head": model.name}
        for metric in predictions.task.compared:
            with_shared_sites = shared.over_donors(model, metric)
            by_site = estimate_at_new_sites(predictions, model, metric, effect)
            drop = estimate_site_drop(predictions, model, metric)
            row |= linked(estimate_columns(metric, with_shared_sites), [CROSS_VALIDATION], model)
            row |= linked(estimate_columns(f"{metric}_by_site", by_site), [BY_SITE], model)
            row |= linked(
                estimate_columns(f"{metric}_drop", drop), [CROSS_VALIDATION, BY_SITE], model
            )
        yield row


def get_share_from_training_sites(samples: pd.DataFrame, partition: str) -> float | None:
    """Of the partition's donors with a site. None if either side has no sites."""
    training_sites = samples.site[samples.part == INTERNAL].dropna()
    tested = samples[samples.part == partition].dropna(subset="site")
    if training_sites.empty or tested.empty:
        return None
    return float(tested.drop_duplicates(["donor", "site"]).site.isin(training_sites).mean())


def choose_quoted_score(
    predictions: Analysis, effect: SiteEffect | None
) -> Literal["internal", "external", "by_site"]:
    """The suffix of the columns of results.csv that hold the headline."""
    test_set = predictions.external
    if not (effect and effect.is_found):
        return "external" if test_set else "internal"
    if test_set is None:
        return "by_site"
    share = get_share_from_training_sites(predictions.samples, test_set)
    # A test set from the training sites rewards a model for having learned them.
    return "by_site" if share is not None and share > 0.5 else "external"


def check_sites(predictions: Predictions[Any], effect: SiteEffect | None) -> Iterator[Check]:
    donors = _list_donors_by_site(predictions)
    if donors.site.nunique() < 2 or donors.label.nunique() < 2:
        yield Check("site_confounding", "not checked", "There are no site ids, or only one site.")
    else:
        yield _check_confounding(predictions, effect)
        strength, p = cramers_v(donors.site, donors.label)
        if p < _ASSOCIATION_ALPHA:
            sentence = f"The mix of labels differs between the sites (Cramér's V {strength:.2f})."
            yield Check("site_prevalence", "notice", sentence)
    for partition, role in predictions.externals.items():
        share = get_share_from_training_sites(predictions.samples, partition)
        if role == "external" and share:
            sentence = f"{share:.0%} of the patients of {partition} are from training sites."
            yield Check(f"shared_sites_{partition}", "notice", sentence)


def _list_donors_by_site(predictions: Predictions[Any]) -> pd.DataFrame:
    """A row per donor, label and site. Counting tiles would make any imbalance significant."""
    internal = predictions.samples[predictions.samples.part == INTERNAL].dropna(subset="site")
    if internal.empty:
        return internal
    internal = predictions.task.grouped(internal)
    return internal.assign(block=block_codes(internal, "donor")).drop_duplicates(["block", "site"])


def has_tcga_site_codes(predictions: Predictions[Any]) -> bool:
    """Whether each site is the code in its donors' barcodes."""
    if predictions.has_tcga_site_codes is not None:
        return predictions.has_tcga_site_codes
    samples = predictions.samples[predictions.samples.part == INTERNAL].dropna(subset="site")
    return not samples.empty and bool(("TCGA-" + samples.site == samples.donor.str[:7]).all())


def explain_site_determining_label(predictions: Predictions[Any]) -> str | None:
    """Why no analysis can tell the site's effect from the label's. None if one can."""
    donors = _list_donors_by_site(predictions)
    if donors.empty or cramers_v(donors.site, donors.label)[1] >= _ASSOCIATION_ALPHA:
        return None
    counts = pd.crosstab(donors.site, donors.label)
    class_sizes = counts.sum()
    is_in_one_site = (counts > 0).sum() == 1
    is_essential = (class_sizes >= _MIN_CLASS_SHARE * len(donors)) | ((~is_in_one_site).sum() < 2)
    if labels := list(map(repr, class_sizes.index[is_in_one_site & is_essential])):
        return f"Each of these labels comes from a single site: {format_list(labels)}"
    # Among many sites each may serve one diagnosis, as TCGA's codes do, and can be held out.
    if len(counts) >= _MANY_SITES or has_tcga_site_codes(predictions):
        return None
    correct_count = counts.max(axis=1).sum()
    error_reduction = (correct_count - class_sizes.max()) / (len(donors) - class_sizes.max())
    if error_reduction < _MIN_ERROR_REDUCTION:
        return None
    return f"The site alone gives the label of {correct_count / len(donors):.0%} of the patients"


def _check_confounding(predictions: Predictions[Any], effect: SiteEffect | None) -> Check:
    name = "site_confounding"
    if reason := explain_site_determining_label(predictions):
        return Check(
            name,
            "fail",
            f"{reason}, so the site's effect cannot be told from the label's. If the site column "
            "is not the hospital, `columns: {site: null}` ignores it.",
        )
    if predictions.split == "site":
        return Check(name, "pass", "Cross-validation holds out whole sites.")
    if effect is None:
        return Check(name, "not checked", "Sites were not held out.")
    comparison = (
        f"A linear head's {TITLES[predictions.task.main]} is {effect.by_site:z.2f} with whole "
        f"sites held out, and {effect.permuted:z.2f} with the sites permuted (p = {effect.p:.2f})"
    )
    if effect.is_found:
        return Check(name, "fail", f"{comparison}, so the score depends on having seen the site.")
    return Check(name, "pass", f"{comparison}, so no sizeable site effect is shown.")
