"""Pre-validation against statsmodels and lifelines, on synthetic cohorts."""

import lifelines
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit
from scipy.stats import norm

import histodap
from histodap import HistodapError

QUICK = {"repeats": 1, "controls": False}


def draw_cohort(count, seed, effect):
    """The image shows the age in feature 0, and adds `effect` per unit of feature 1."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(count, 8))
    wards = [f"ward {number}" for number in rng.integers(30, size=count)]
    covariates = pd.DataFrame({"age": 60 + 10 * features[:, 0], "ward": wards})
    return features, features[:, 0] + effect * features[:, 1], covariates, rng


def draw_labels(task, predictor, rng):
    if task == "classification":
        return (rng.random(len(predictor)) < expit(predictor)).astype(int)
    if task == "regression":
        return predictor + rng.normal(size=len(predictor))
    times, follow_up = rng.exponential(np.exp(-predictor)), rng.exponential(2, len(predictor))
    return pd.DataFrame({"time": np.minimum(times, follow_up), "event": times <= follow_up})


def fit_oracle(task, labels, terms):
    """The coefficient of the last column, and the log-likelihood."""
    if task == "survival":
        fitter = lifelines.CoxPHFitter().fit(labels.join(terms), "time", "event")
        return fitter.params_.iloc[-1], fitter.log_likelihood_
    if task == "regression":
        fitted = sm.OLS(labels / labels.std(), sm.add_constant(terms)).fit()
    else:
        fitted = sm.Logit(labels, sm.add_constant(terms)).fit(disp=0)
    return fitted.params.iloc[-1], fitted.llf


@pytest.mark.parametrize("task", ["classification", "regression", "survival"])
def test_the_coefficient_and_p_on_a_test_set_are_the_oracles(task):
    cohorts = []
    for seed in range(2):
        features, predictor, covariates, rng = draw_cohort(150, seed, 0.3)
        decade = pd.DataFrame({"decade": (covariates.age // 10).clip(4, 7)})
        cohorts.append(
            (features, draw_labels(task, predictor, rng), np.arange(150) + 150 * seed, decade)
        )
    *internal, covariates = cohorts[0]
    result = histodap.evaluate(
        *internal, task=task, covariates=covariates, external=cohorts[1], **QUICK
    )
    features, labels, _, terms = cohorts[1]
    is_binary = task == "classification"
    score = logit(result.predict_proba(features)[:, 1]) if is_binary else result.predict(features)
    coefficient, with_image = fit_oracle(task, labels, terms.assign(image=score / score.std()))
    chi_squared = 2 * (with_image - fit_oracle(task, labels, terms)[1]) * (1 - 3 / 150)
    row = result.tables["added_value"].loc["external"]
    assert row.coefficient == pytest.approx(coefficient, abs=2e-3)
    assert norm.isf(row.p) == pytest.approx(np.sqrt(chi_squared), abs=0.01)
    assert (row.low > 0) == (row.verdict == "adds") and row.low < row.coefficient < row.high


@pytest.mark.parametrize(
    ("effect", "is_curved", "counts"),
    [(0, False, range(3)), (0, True, range(3)), (1, False, range(10, 13))],
)
def test_an_image_adds_only_what_the_covariates_lack(effect, is_curved, counts):
    verdicts = []
    for seed in range(12):
        features, predictor, covariates, rng = draw_cohort(240, seed, effect)
        if is_curved:  # the risk is lowest in middle age, and the image shows that
            features[:, 0] = predictor = 1.5 * np.abs(features[:, 0]) - 1
        labels = draw_labels("classification", predictor, rng)
        result = histodap.evaluate(features, labels, np.arange(240), covariates=covariates, **QUICK)
        verdicts.append(result.tables["added_value"].verdict.iloc[0])
    assert verdicts.count("adds") in counts
    gain = result.tables["baseline"].auroc_gain["cross validation", "both"]
    assert gain > 0.03 if effect else gain < 0.03


def test_an_image_that_separates_the_classes_adds():
    features, _, covariates, _ = draw_cohort(90, 0, 0)
    labels = np.arange(90) % 3
    features[:, 1:4] += 20 * np.eye(3)[labels]
    result = histodap.evaluate(
        features, labels, np.arange(90), covariates=covariates[["age"]], **QUICK
    )
    assert result.tables["added_value"].verdict.tolist() == ["adds"]


def test_a_patients_slides_count_once_and_covariates_follow_their_rows():
    features, predictor, covariates, rng = draw_cohort(60, 0, 1)
    labels = draw_labels("classification", predictor, rng)
    donors = rng.permutation(np.arange(60).repeat(3))
    covariates = covariates.assign(grade=pd.Categorical(labels + 1)).iloc[donors]
    bags = [features[donor] + 0.1 * rng.normal(size=(2, 8)) for donor in donors]
    result = histodap.evaluate(
        bags, labels[donors], donors, unit="slide", covariates=covariates, **QUICK
    )
    assert result.tables["added_value"]["count"].tolist() == [60]
    grades = result.tables["characteristics"].sort_index().loc["cross validation", "grade"]["count"]
    assert grades.to_dict() == {
        ("grade 1", "0"): (labels == 0).sum(),
        ("grade 2", "1"): labels.sum(),
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariates": {"age": [1, 2]}}, "40 rows, and its covariates have 2 rows"),
        ({"covariates": 3}, "covariates must be a DataFrame"),
        ({"settings": {"baseline": ["sex"]}}, "no values of 'sex'"),
        (
            {"external": (np.eye(8), np.arange(8) % 2, 100 + np.arange(8))},
            "external has no values of 'age'",
        ),
    ],
)
def test_covariates_that_do_not_fit_are_refused(options, message):
    features, _, covariates, _ = draw_cohort(40, 0, 0)
    options = {"covariates": covariates} | options
    with pytest.raises(HistodapError, match=message):
        histodap.evaluate(features, np.arange(40) % 2, np.arange(40), **options, **QUICK)
