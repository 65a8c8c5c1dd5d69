"""Scores per patient, against scikit-learn and DeLong, on synthetic features."""

import numpy as np
import pytest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import histodap
from histodap.report.tables import quoted_predictions


def patients(count, seed, prevalence=0.2, separation=1.5, classes=2):
    rng = np.random.default_rng(seed)
    labels = (np.arange(count) < count * prevalence) if classes == 2 else np.arange(count) % classes
    features = rng.normal(size=(count, 12)) + separation * np.eye(12)[labels.astype(int)]
    return features, labels.astype(int), np.arange(count) + 10_000 * seed


def evaluate(*cohort, **options):
    return histodap.evaluate(*cohort, **{"repeats": 1, "controls": False} | options)


@pytest.fixture(scope="module")
def tested():
    return evaluate(*patients(200, 0), external=patients(400, 1))


@pytest.mark.parametrize(("partition", "side"), [("cross validation", "in"), ("external", "ex")])
def test_every_metric_is_scikit_learns(tested, partition, side):
    rows = quoted_predictions(tested.record).query("partition == @partition")
    truth, calls = rows.label == "1", rows.predicted == "1"
    expected = {
        "mcc": metrics.matthews_corrcoef(truth, calls),
        "balanced_acc": metrics.balanced_accuracy_score(truth, calls),
        "auroc": metrics.roc_auc_score(truth, rows.p_1),
        "average_precision": metrics.average_precision_score(truth, rows.p_1),
        "sensitivity": metrics.recall_score(truth, calls),
        "specificity": metrics.recall_score(~truth, ~calls),
        "ppv": metrics.precision_score(truth, calls),
        "npv": metrics.precision_score(~truth, ~calls),
    }
    row = tested.table.iloc[0]
    for name, value in expected.items():
        column = f"{name}_{side}ternal"
        assert row[column] == pytest.approx(value), name
        assert row[f"{column}_low"] < value < row[f"{column}_high"], name
    commonest = tested.tables["always_commonest"].loc[partition]
    assert (commonest.acc, commonest.auroc, commonest.sensitivity) == pytest.approx((0.8, 0.5, 0))


def test_several_classes_average_one_against_the_rest():
    result = evaluate(*patients(90, 0, classes=3))
    rows = quoted_predictions(result.record)
    each = [(rows.label == own, rows[f"p_{own}"]) for own in "012"]
    for name, score in (
        ("auroc", metrics.roc_auc_score),
        ("average_precision", metrics.average_precision_score),
    ):
        expected = np.mean([score(*own) for own in each])
        assert result.table[f"{name}_internal"][0] == pytest.approx(expected)


def test_a_test_sets_auroc_interval_is_close_to_delongs(tested):
    rows = quoted_predictions(tested.record).query("partition == 'external'")
    positive, negative = (rows.p_1[rows.label == own].to_numpy() for own in "10")
    wins = (np.sign(positive[:, None] - negative) + 1) / 2
    variance = sum(own.var(ddof=1) / len(own) for own in (wins.mean(axis=0), wins.mean(axis=1)))
    row = tested.table.iloc[0]
    delong = wins.mean() + 1.96 * np.sqrt(variance) * np.array([-1, 1])
    assert [row.auroc_external_low, row.auroc_external_high] == pytest.approx(delong, abs=0.015)


def test_a_rare_class_is_called_and_its_probability_is_calibrated():
    result = evaluate(*patients(400, 0, prevalence=0.08))
    features, labels, _ = patients(5000, 1, prevalence=0.08)
    probability = result.predict_proba(features)[:, 1]
    assert metrics.recall_score(labels, result.predict(features)) > 0.7
    assert probability.mean() == pytest.approx(0.08, abs=0.02)
    assert labels[probability > 0.5].mean() == pytest.approx(
        probability[probability > 0.5].mean(), abs=0.15
    )


def test_the_tuned_logistic_is_scikit_learns_at_the_chosen_penalty(tested):
    features, labels, _ = patients(200, 0)
    model = tested.models["logistic"].fitted
    scaled = StandardScaler().fit_transform(features)[:, model.scaler.order]
    theirs = LogisticRegression(alpha=1 / model.weights["C"][0], class_weight="balanced", tol=1e-8)
    assert model.weights["weight"][1] == pytest.approx(
        theirs.fit(scaled, labels).coef_[0], abs=5e-3
    )


def test_noise_scores_nothing_on_average():
    cohorts = (patients(24, seed, prevalence=0.5, separation=0) for seed in range(40))
    scores = [evaluate(*own, workers=1).table.mcc_internal[0] for own in cohorts]
    assert abs(np.nanmean(scores)) < 0.07


def test_the_choice_among_models_is_paid_for():
    leads = [
        evaluate(*patients(40, seed, 0.5, 0), heads=["svm", "logistic"], fractions=[0.1, 0.5, 1])
        .table.query("quoted")
        .mcc_optimism.iloc[0]
        for seed in range(4)
    ]
    assert min(leads) >= 0 and np.mean(leads) > 0.03


def test_a_test_set_of_another_prevalence_does_not_disagree():
    result = evaluate(*patients(1500, 0, 0.5), external=patients(3000, 1, 0.03))
    row = result.table.iloc[0]
    assert row.mcc_difference_low > 0.1 and row.agreement != "disagrees"


def test_a_model_that_learned_the_site_drops_when_sites_are_held_out():
    rng = np.random.default_rng(0)
    sites = np.arange(240) % 12
    features = 2 * rng.normal(size=(12, 30))[sites] + rng.normal(size=(240, 30))
    result = evaluate(features, sites % 2, np.arange(240), columns={"site": sites}, controls=True)
    assert result.tables["sites"].auroc_drop_low.iloc[0] > 0.2
    assert result.checks["site_confounding"] == "fail"
