"""Probabilities, intervals and baselines that a report's sentences rest on. Data are synthetic."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy.stats import kruskal, pearsonr
from sklearn.metrics import roc_auc_score

import histodap
from histodap import HistodapError
from histodap.report.contents import format_predictions, table_files
from histodap.report.tables import quoted_predictions
from histodap.stats import intervals
from histodap.stats.association import compute_kruskal_p
from histodap.stats.scoring import Scorer
from histodap.stats.survival import each_donor_once, hazard_ratio

QUICK = {"repeats": 1, "controls": False}


def draw_classes(class_count, count, separation, seed=0):
    labels = np.arange(count) % class_count
    noise = np.random.default_rng(seed).normal(size=(count, 24))
    return noise + separation * np.eye(24)[labels], labels, np.arange(count) + 10_000 * seed


@pytest.mark.parametrize(("class_count", "separation"), [(2, 1.5), (10, 3), (10, 4.5), (24, 3.2)])
def test_stated_probabilities_are_the_observed_share(class_count, separation):
    count = max(200, 20 * class_count)
    result = histodap.evaluate(*draw_classes(class_count, count, separation), folds=2, **QUICK)
    features, labels, _ = draw_classes(class_count, 4800, separation, seed=1)
    probabilities = result.predict_proba(features)
    assert result.models["logistic"].classes == list(range(class_count))
    assert np.array_equal(probabilities.argmax(axis=1), result.predict(features))
    accuracy = (probabilities.argmax(axis=1) == labels).mean()
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.05)


def test_patients_are_held_out_only_on_request():
    cohort = draw_classes(2, 300, 1)
    default = histodap.evaluate(*cohort, **QUICK)
    assert not default.record.externals and not default.record.notes
    assert default.table.quoted_score[0] == "internal"
    requested = histodap.evaluate(*cohort, settings={"holdout": 0.2}, **QUICK)
    assert requested.tables["cohort"].donors["held out"].sum() == 60


def test_pearsons_r_is_the_mean_over_the_folds():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(100, 10))
    labels = 0.3 * features[:, 0] + rng.normal(size=100)
    result = histodap.evaluate(features, labels, np.arange(100), task="regression", **QUICK)
    folds = quoted_predictions(result.record).groupby("fold")
    expected = np.mean([pearsonr(fold.label, fold.value)[0] for _, fold in folds])
    assert result.table.pearson_internal[0] == pytest.approx(expected)
    # Leave-one-out has no pair within a fold.
    result = histodap.evaluate(
        features[:20], labels[:20], np.arange(20), task="regression", folds=20, **QUICK
    )
    rows = quoted_predictions(result.record)
    assert result.table.pearson_internal[0] == pytest.approx(pearsonr(rows.label, rows.value)[0])


@pytest.mark.parametrize("head", ["ridge", "abmil"])
@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1, 1e7)])
def test_regression_does_not_depend_on_the_labels_unit(head, scale, offset):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(40, 6))
    labels = features[:, 0] + 0.3 * rng.normal(size=40)
    bags = [np.stack([row, row + 0.1]) for row in features]
    options = QUICK | {"task": "regression", "heads": [head], "folds": 2}
    options["settings"] = {"abmil": {"epochs": 3, "width": 8}}
    plain = histodap.evaluate(bags, labels, np.arange(40), **options)
    scaled = histodap.evaluate(bags, scale * labels + offset, np.arange(40), **options)
    assert scaled.table.r2_internal[0] == pytest.approx(plain.table.r2_internal[0], abs=0.02)
    written = pd.read_csv(io.StringIO(format_predictions(scaled.record)))
    assert (written.label - offset).to_numpy() / scale == pytest.approx(
        labels[written.donor], abs=1e-4
    )
    error = pd.read_csv(io.StringIO(table_files(scaled.tables)["results.csv"])).mae_internal[0]
    assert error / scale == pytest.approx(plain.table.mae_internal[0], rel=0.03)


def test_cross_validation_doubles_the_variance_of_the_hazard_ratio():
    rng = np.random.default_rng(0)
    outcome = {"time": rng.exponential(size=80), "event": rng.random(80) < 0.7}
    result = histodap.evaluate(
        rng.normal(size=(80, 10)), outcome, np.arange(80), task="survival", **QUICK
    )
    scorer = Scorer(result.record, "cross validation")
    wald = hazard_ratio(each_donor_once(scorer.outcomes(scorer.candidates()[0])))
    row = result.tables["hazards"].iloc[0]
    assert np.log(row.hazard_ratio_high / row.hazard_ratio_low) == pytest.approx(
        np.sqrt(2) * np.log(wald.high / wald.low)
    )


def test_a_paired_interval_is_widened_only_in_cross_validation():
    external = draw_classes(2, 60, 1, seed=1)
    result = histodap.evaluate(
        *draw_classes(2, 60, 1), heads=["logistic", "svm"], external=external, **QUICK
    )
    for partition, variance_factor in (("cross validation", 2), ("external", 1)):
        scorer = Scorer(result.record, partition)
        plain = intervals.paired_interval(
            *(scorer.jackknife(model, "auroc") for model in scorer.candidates())
        )
        row = result.tables["pairs"].loc[partition].iloc[0]
        width = row.auroc_difference_high - row.auroc_difference_low
        assert width == pytest.approx(np.sqrt(variance_factor) * (plain.high - plain.low))


@pytest.mark.parametrize(("shift", "verdict"), [(0.75, "fail"), (0, "pass")])
def test_a_tile_count_that_predicts_the_label_is_reported_with_its_auroc(shift, verdict):
    rng = np.random.default_rng(0)
    labels = np.arange(200) % 2
    counts = np.exp(3 + 0.5 * (rng.normal(size=200) + shift * labels)).astype(int) + 1
    bags = [rng.normal(size=(count, 3)) for count in counts]
    check = (
        histodap.evaluate(bags, labels, np.arange(200), **QUICK).tables["checks"].loc["acquisition"]
    )
    auroc = roc_auc_score(labels, counts)
    assert check.verdict == verdict and f"AUROC {max(auroc, 1 - auroc):.2f}" in check.sentence
    assert compute_kruskal_p(pd.Series(counts), pd.Series(labels)) == pytest.approx(
        kruskal(counts[labels == 0], counts[labels == 1]).pvalue
    )


def test_each_set_has_its_own_commonest_class_and_characteristics():
    features, labels, donors = draw_classes(2, 90, 2)
    internal, external = labels + (donors % 3 == 0) > 0, (donors % 4 == 0)
    result = histodap.evaluate(
        features,
        internal,
        donors,
        covariates={"age": donors},
        external=(features + 1, external, donors + 100, {"age": donors + 1000}),
        **QUICK,
    )
    assert result.tables["always_commonest"].acc.tolist() == pytest.approx([2 / 3, 67 / 90])
    medians = result.tables["characteristics"]["median"]
    assert medians["cross validation"].max() < 90 and medians["external"].min() > 1000


@pytest.mark.parametrize("class_count", [2, 3])
def test_a_subgroup_of_one_class_has_no_specificity(class_count):
    features, labels, donors = draw_classes(class_count, 60, 3)
    covariates = {"group": np.where(labels == 1, "one", "rest")}
    settings = {"baseline": [], "subgroups": ["group"]}
    result = histodap.evaluate(
        features, labels, donors, covariates=covariates, settings=settings, **QUICK
    )
    row = result.tables["subgroups"].loc["cross validation", "group", "one"]
    assert np.isnan(row.specificity) and row.sensitivity > 0.7


def test_a_patient_with_two_labels_does_not_change_the_unit_in_silence():
    rng = np.random.default_rng(0)
    bags, donors = list(rng.normal(size=(41, 2, 4))), [*range(40), 7]
    outcome = {"time": np.arange(1, 42), "event": np.arange(41) % 3 > 0}
    with pytest.raises(HistodapError, match=r"one survival outcome.*: 7 \(8 and 41\)"):
        histodap.evaluate(bags, outcome, donors, task="survival", **QUICK)
    for labels, options in (
        (outcome, {"task": "survival", "unit": "slide"}),
        (np.arange(41) / 7, {"task": "regression"}),
        (np.arange(41) % 2, {}),
    ):
        [note] = histodap.evaluate(bags, labels, donors, **options, **QUICK).record.notes
        assert "per slide, not per patient: 1 of 40 patients" in note
