"""The site check and the score by site, on synthetic cohorts with a planted truth."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import matthews_corrcoef, roc_auc_score

import histodap
from histodap.stats.predictions import BY_SITE, SITE_PERMUTATIONS


def draw_cohort(prevalences, site_size, separation, shift=0.0, seed=0):
    """`shift` moves alternate sites up and down along the class difference."""
    rng = np.random.default_rng(seed)
    sites = np.arange(len(prevalences)).repeat(site_size)
    labels = np.concatenate([np.arange(site_size) < share * site_size for share in prevalences])
    features = rng.normal(size=(len(sites), 24))
    features[:, :4] += separation / 2 * (labels + shift * (-1) ** sites)[:, None]
    if shift:
        features[:, 4:] += rng.normal(size=(len(prevalences), 20))[sites]
    return features, labels.astype(int), sites


def evaluate(features, labels, sites, **options):
    donors = np.arange(len(labels))
    return histodap.evaluate(
        features, labels, donors, columns={"site": sites}, repeats=1, **options
    )


@pytest.fixture(scope="module")
def uneven():
    return evaluate(*draw_cohort([0.2, 0.5, 0.8], 100, 1.0))


def test_uneven_prevalence_alone_is_a_notice(uneven):
    assert uneven.checks["site_confounding"] == "pass"
    assert uneven.checks["site_prevalence"] == "notice"
    row = uneven.table.iloc[0]
    assert row.quoted_score == "internal" and row.agreement != "disagrees"
    assert abs(row.auroc_by_site - row.auroc_internal) < 0.08


def test_scores_by_site_are_scikit_learns_within_each_fold(uneven):
    evaluation = uneven.record.evaluations[BY_SITE]
    [model] = evaluation.predicted
    rows = []
    for _, _, _, is_tested in evaluation.splits():
        truth = evaluation.truth[0, is_tested]
        mcc = matthews_corrcoef(truth, evaluation.predicted[model][0, is_tested])
        auroc = roc_auc_score(truth, evaluation.scores[model][0, is_tested, 1])
        rows.append((mcc, auroc, truth.var() * len(truth)))
    mccs, aurocs, weights = np.transpose(rows)
    assert uneven.table.mcc_by_site[0] == pytest.approx(np.average(mccs, weights=weights))
    assert uneven.table.auroc_by_site[0] == pytest.approx(np.average(aurocs, weights=weights))


@pytest.mark.parametrize("site_size", [60, 400])  # above 1,000 donors, the jackknife takes blocks
def test_the_drop_is_the_difference_of_the_scores_beside_it(site_size):
    row = evaluate(*draw_cohort([0.2, 0.5, 0.8], site_size, 1.0)).tables["sites"].iloc[0]
    for name in ("mcc", "auroc"):
        assert row[f"{name}_drop"] == pytest.approx(row[name] - row[f"{name}_by_site"])
        assert row[f"{name}_drop_low"] < row[f"{name}_drop"] < row[f"{name}_drop_high"]


def test_a_permutation_keeps_each_folds_classes(uneven):
    evaluation = uneven.record.evaluations[SITE_PERMUTATIONS]
    real, *permuted = (pd.crosstab(folds, evaluation.truth[0]) for folds in evaluation.folds)
    assert all(table.equals(real) for table in permuted)
    assert np.array_equal(evaluation.folds[0], uneven.record.evaluations[BY_SITE].folds[0])
    assert (evaluation.folds[1:] != evaluation.folds[0]).mean() > 0.5


@pytest.mark.parametrize("change", ["none", "stray class"])
def test_a_drop_in_mcc_is_found_with_auroc_at_its_ceiling(change):
    features, labels, sites = draw_cohort([0.5] * 4, 150, 3.2, shift=0.25)
    if change == "stray class":
        labels[:5] = 2
    result = evaluate(features, labels, sites)
    row = result.table.iloc[0]
    assert result.checks["site_confounding"] == "fail"
    assert (row.quoted_score, row.agreement) == ("by_site", "disagrees")
    assert row.mcc_by_site < row.mcc_internal - 0.1


def test_a_stray_class_does_not_fail_sites_without_an_effect():
    features, labels, sites = draw_cohort([0.2, 0.5, 0.8], 100, 1.0)
    labels[:5] = 2
    assert evaluate(features, labels, sites).checks["site_confounding"] == "pass"


@pytest.mark.parametrize("prevalences", [[0, 1], [0, 0, 1, 1], [0.05, 0.95], [0, 0, 0.4]])
def test_a_label_that_the_site_determines_fails(prevalences):
    result = evaluate(*draw_cohort(prevalences, 40, 2.0))
    check = result.tables["checks"].loc["site_confounding"]
    assert check.verdict == "fail" and "cannot be told from the label's" in check.sentence


def test_sites_that_were_not_held_out_are_not_checked():
    result = evaluate(*draw_cohort([0.5, 0.5], 30, 2.0), controls=False)
    assert result.checks["site_confounding"] == "not checked"
