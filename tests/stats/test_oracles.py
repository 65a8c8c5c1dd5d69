"""Metrics, rankings and heads against independent implementations."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference
from sklearn.feature_selection import SelectKBest, f_classif
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import histodap
from histodap.splits.base import CROSS_VALIDATION
from histodap.stats.ranking import expected_canberra, moments
from histodap.stats.voting import draw_order, vote
from histodap.tasks import metrics
from histodap.tasks.base import Outcome
from histodap.tasks.classification import Classification
from support.cohorts import cohort

pairs = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=2, max_size=60).map(
    lambda p: np.array(p).T
)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(pairs)
def test_metrics_match_scikit_learn(pair):
    tally, options = (
        metrics.total_tally(*pair, 4),
        {"labels": range(4), "average": None, "zero_division": 0},
    )
    assert metrics.mcc(tally) == pytest.approx(reference.matthews_corrcoef(*pair))
    assert metrics.accuracy(tally) == pytest.approx(reference.accuracy_score(*pair))
    assert metrics.balanced_accuracy(tally) == pytest.approx(
        reference.balanced_accuracy_score(*pair)
    )
    assert metrics.precisions(tally) == pytest.approx(reference.precision_score(*pair, **options))
    assert metrics.specificities(tally)[0] == pytest.approx(
        reference.recall_score(*(pair != 0), zero_division=0)
    )


def test_auroc_matches_scikit_learn_with_ties():
    rng = np.random.default_rng(0)
    truth, scores = rng.integers(3, size=200), rng.multinomial(5, [1 / 3] * 3, 200) / 5
    auroc = Classification(["a", "b", "c"]).metrics["auroc"]
    assert auroc(Outcome(truth, truth, np.arange(200), scores)) == pytest.approx(
        reference.roc_auc_score(truth, scores, multi_class="ovr")
    )


@given(st.integers(0, 1000))
def test_f_scores_match_scikit_learn_and_constants_rank_last(seed):
    features, labels, _ = cohort(12, classes=3, seed=seed)
    features += 1000
    features[:, 0], features[:, 9] = 0.1, labels
    rows = np.arange(5, len(labels))
    seen, ordinary = moments(features, rows, labels[rows]), np.r_[1:9, 10:30]
    assert seen.f_score[ordinary] == pytest.approx(
        f_classif(features[rows][:, ordinary].astype(float), labels[rows])[0], rel=1e-4
    )
    assert (seen.ranking[0], seen.ranking[-1]) == (9, 0)


def test_borda_and_canberra_give_the_published_values():
    lists = np.array([(2, 4, 1, 3, 0), (3, 4, 1, 2, 0), (2, 4, 3, 0, 1), (0, 1, 4, 2, 3)])
    assert histodap.borda(lists, 3).tolist() == [4, 1, 2, 3, 0]
    assert histodap.canberra_stability(np.argsort(lists[:3]), 3) == pytest.approx(
        0.748629795715, abs=1e-11
    )
    assert expected_canberra(1000, 100) == pytest.approx(73.133384013899, abs=1e-9)
    assert histodap.borda([["b", "a"], ["b", "a"]]).tolist() == ["b", "a"]
    with pytest.raises(histodap.HistodapError, match="same feature ids"):
        histodap.borda([[0, 1], [1, 1]])


@given(st.integers(1, 30), st.integers(0, 30))
def test_expected_canberra_matches_the_double_sum(k, more):
    ranks = np.minimum(np.arange(1, k + more + 1), k + 1)
    assert expected_canberra(k + more, k) == pytest.approx(
        (abs(ranks - ranks[:, None]) / (ranks + ranks[:, None])).sum() / len(ranks)
    )


@given(pairs)
def test_votes_match_counting_with_ties_to_the_first_drawn(pair):
    units, predicted = np.unique(pair[0], return_inverse=True)[1], pair[1]
    places = draw_order(units, np.random.default_rng(0))
    drawn = [
        predicted[units == unit][np.argsort(places[units == unit])]
        for unit in range(units.max() + 1)
    ]
    assert vote(predicted, units, places, 4).tolist() == [
        Counter(own).most_common(1)[0][0] for own in drawn
    ]


@pytest.mark.parametrize(
    ("head", "estimator"),
    [
        ("svm", SVC(kernel="linear", class_weight="balanced")),
        ("logistic", LogisticRegression(class_weight="balanced", max_iter=2000)),
    ],
)
@pytest.mark.parametrize("classes", [2, 4])
def test_the_plan_matches_a_scikit_learn_loop_on_the_same_folds(head, estimator, classes):
    features, labels, groups = cohort(classes=classes, width=80)
    result = histodap.evaluate(features, labels, groups, heads=[head], repeats=2, controls=False)
    evaluation, row = result.record.evaluations[CROSS_VALIDATION], result.table.iloc[0]
    x, y = features[evaluation.rows].astype(float), labels[evaluation.rows]
    assert sorted(count for _, count, _ in evaluation.predicted) == [8, 20, 40, 80]
    scores = {}
    for (_, count, _), found in evaluation.predicted.items():
        model, expected = (
            make_pipeline(StandardScaler(), SelectKBest(f_classif, k=count), estimator),
            np.empty_like(found),
        )
        for repeat, fold in np.ndindex(2, 5):
            tested = evaluation.folds[repeat] == fold
            expected[repeat, tested] = model.fit(x[~tested], y[~tested]).predict(x[tested])
        assert (found != expected).mean() <= (0 if head == "svm" else 0.005)
        scores[count] = np.mean([reference.matthews_corrcoef(y, own) for own in found])
    assert row.mcc_internal == pytest.approx(max(scores.values())) == scores[row.n_features]
    held = result.record.evaluations["held out"].rows
    final = make_pipeline(
        StandardScaler(), SelectKBest(f_classif, k=row.n_features), estimator
    ).fit(x, y)
    assert row.mcc_external == pytest.approx(
        reference.matthews_corrcoef(labels[held], final.predict(features[held]))
    )
