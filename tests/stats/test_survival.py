"""Survival against lifelines, with ties and censoring, and regression against scikit-learn."""

import lifelines
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines.utils.concordance import _concordance_summary_statistics
from scipy.stats import pearsonr
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_absolute_error, r2_score
from sklearn.neighbors import KNeighborsRegressor

import histodap
from histodap import HistodapError
from histodap.stats.survival import hazard_ratio, kaplan_meier
from histodap.tasks import concordance
from histodap.tasks.base import Outcome

QUICK = {"repeats": 2, "controls": False}


def patients(count=150, seed=0, signal=1.0, width=6):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(count, width)).astype(np.float32)
    times, ends = rng.exponential(np.exp(-signal * features[:, 0])), rng.exponential(2, count)
    return features, pd.DataFrame(
        {"time": np.minimum(times, ends).round(1), "event": times <= ends}
    )


def outcome_of(table, risks, folds=None):
    count = len(table)
    return Outcome(table.to_numpy(float), np.zeros(count), np.arange(count), risks[:, None], folds)


@pytest.mark.parametrize("all_pairs", [0, 1000])
@given(seed=st.integers(0, 10_000))
def test_the_c_index_is_lifelines_within_each_fold(seed, all_pairs):
    features, table = patients(60, seed)
    risks, folds = features[:, 0].round(1), np.arange(60) % 3
    counts = [
        _concordance_summary_statistics(
            own.time.to_numpy(), -risks[own.index], own.event.to_numpy()
        )
        for _, own in table.groupby(folds)
    ]
    right, tied, pairs = np.sum(counts, axis=0)
    metric, outcome = concordance.Concordance(), outcome_of(table, risks, folds)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(concordance, "_ALL_PAIRS", all_pairs)
        assert metric(outcome) == pytest.approx((right + tied / 2) / pairs)
        assert metric.leave_one_out(outcome, 60)[7] == pytest.approx(
            metric(outcome.take(outcome.clusters != 7))
        )


def test_cox_coefficients_are_lifelines():
    features, table = patients()
    settings = {"cox": {"C": 0.05}, "holdout": 0}
    result = histodap.evaluate(
        features, table, np.arange(150), task="survival", settings=settings, **QUICK
    )
    # lifelines divides the likelihood by the count, and scales with one degree of freedom less.
    fitter = lifelines.CoxPHFitter(penalizer=1 / 0.05 / 150 * 149 / 150)
    fitter.fit(table.join(pd.DataFrame(features.astype(float))), "time", "event")
    risks = result.predict(np.vstack([np.zeros(6), np.eye(6)]))
    assert risks[1:] - risks[0] == pytest.approx(fitter.params_.to_numpy(), abs=2e-4)
    assert np.median(result.predict(features)) == pytest.approx(0, abs=1e-5)


def test_hazard_ratios_and_curves_are_lifelines():
    features, table = patients()
    folds = np.arange(150) % 3
    risks = (features[:, 0] + features[:, 1]) * (1 + folds) + 5 * folds
    scaled = (
        pd.Series(risks, dtype=float)
        .groupby(folds)
        .transform(lambda own: (own - own.mean()) / own.std())
    )
    fitter = lifelines.CoxPHFitter().fit(
        table.assign(z=scaled, fold=folds), "time", "event", strata="fold"
    )
    expected = fitter.summary.filter(like="exp(coef)").iloc[0].tolist()
    assert list(vars(hazard_ratio(outcome_of(table, risks, folds))).values()) == pytest.approx(
        expected, rel=1e-4
    )
    times, shares = kaplan_meier(table.to_numpy(float))
    assert shares == pytest.approx(
        lifelines.KaplanMeierFitter().fit(table.time, table.event).predict(times).to_numpy()
    )


def test_event_and_censored_are_opposites_and_must_be_named():
    features, table = patients()
    ids = np.arange(150)
    first = histodap.evaluate(features, table, ids, task="survival", **QUICK)
    other = {"time": table.time, "censored": ~table.event}
    assert first.table.equals(
        histodap.evaluate(features, other, ids, task="survival", **QUICK).table
    )
    assert first.table.cindex_internal[0] > 0.65
    assert first.tables["hazards"].events.sum() == table.event.sum()
    events = first.record.evaluations["cross validation"]
    per_fold = np.bincount(events.folds[0], first.record.task.values(events.truth[0])[:, 1])
    assert np.ptp(per_fold) <= 1
    for y, message in [(table.to_numpy(), "either"), (table.assign(time=-1), "negative")]:
        with pytest.raises(HistodapError, match=message):
            histodap.evaluate(features, y, ids, task="survival")


def test_regression_is_scikit_learns():
    (features, _), (theirs, _) = patients(), patients(80, 1)
    y, truth = (
        own[:, 0] * 30 + own[:, 1] ** 2 * 9 + 400
        for own in (features.astype(float), theirs.astype(float))
    )
    result = histodap.evaluate(
        features,
        y,
        np.arange(150),
        task="regression",
        heads=["ridge", KNeighborsRegressor()],
        external=(theirs, truth, 500 + np.arange(80)),
        settings={"ridge": {"alpha": 3}},
        **QUICK,
    )
    mean, scale = features.mean(axis=0), features.std(axis=0)
    expected = Ridge(3).fit((features - mean) / scale, y).predict((theirs - mean) / scale)
    assert result.models["ridge"].predict(theirs) == pytest.approx(expected, rel=1e-5)
    row = result.tables["results"].loc["ridge"]
    scores = (
        pearsonr(truth, expected)[0],
        r2_score(truth, expected),
        mean_absolute_error(truth, expected),
    )
    for name, score in zip(("pearson", "r2", "mae"), scores, strict=True):
        assert row[f"{name}_external"] == pytest.approx(score, rel=1e-4)
        assert row[f"{name}_external_low"] < score < row[f"{name}_external_high"]
    assert row.agreement != "disagrees" and result.table.pearson_external.min() > 0.6
    with pytest.raises(HistodapError, match="number with 150 values"):
        histodap.evaluate(features, y, np.arange(150))


@pytest.mark.parametrize(
    ("task", "metric", "chance"), [("survival", "cindex", 0.5), ("regression", "pearson", 0)]
)
def test_features_that_only_identify_the_donor_score_chance(task, metric, chance):
    features, table = patients(100, signal=0, width=120)
    donors = np.repeat(np.arange(100), 3)
    rows = features[donors] + 0.1 * np.random.default_rng(1).normal(size=(300, 120))
    y = table.iloc[donors] if task == "survival" else table.time.to_numpy()[donors]
    honest = histodap.evaluate(rows, y, donors, task=task, repeats=2)
    row = honest.table.iloc[0]
    assert row[f"{metric}_internal_low"] < chance < row[f"{metric}_internal_high"]
    assert honest.checks["random_labels"] == "pass"
    leaky = histodap.evaluate(
        rows, y, donors, task=task, columns={"fold": np.arange(300) % 3}, repeats=1
    )
    assert leaky.checks["random_labels"] == leaky.checks["shared_donors"] == "fail"
    assert leaky.tables["leakage"].gap.iloc[0] > 0.25


@pytest.mark.parametrize(
    ("task", "metric", "least"), [("survival", "cindex", 0.65), ("regression", "r2", 0.5)]
)
def test_attention_learns_either_outcome(task, metric, least):
    features, table = patients(120, signal=1.5)
    rng = np.random.default_rng(2)
    bags = [own + 0.5 * rng.normal(size=(5, 6)) for own in features]
    y = table if task == "survival" else 100 + 20 * features[:, 0].astype(float)
    result = histodap.evaluate(
        bags, y, np.arange(120), task=task, heads=["abmil"], repeats=1, folds=2, controls=False
    )
    assert result.table[f"{metric}_internal"][0] > least
    assert np.median(result.predict(bags)) == pytest.approx(
        0 if task == "survival" else 100, abs=0.4 if task == "survival" else 5
    )
