"""What every head must do, and the forest against scikit-learn's."""

import numpy as np
import pytest
from sklearn import metrics as reference
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from histodap.compute.parallel import on_one_core
from histodap.dap.fold import Fold, FoldRunner
from histodap.heads import HEADS
from histodap.heads.estimator import Estimator
from histodap.heads.logistic_path import Rotated
from histodap.heads.model import Model
from histodap.heads.ridge import RidgeClassifier
from histodap.spec.analysis import AnalysisSettings
from support.cohorts import cohort

OTHER_HEADS = {"ridge": RidgeClassifier(), "estimator": Estimator(estimator=LogisticRegression())}


def fitted(head, features, labels, train, plan=None, count=None):
    plan = plan or AnalysisSettings(
        rf={"trees": 60}, fch={"hidden": [32], "lr": 0.01, "epochs": 10}
    )
    heads = {name: getattr(plan, name) for name in HEADS} | OTHER_HEADS
    test, count = np.setdiff1d(np.arange(len(labels)), train), count or features.shape[-1]
    fold = Fold(("test",), train, labels[train], test, {head: [count]}, keeps_models=True)
    layers = features.reshape(-1, *features.shape[-2:])
    runner = FoldRunner(layers, labels.max() + 1, heads, bags=list(layers[0, :, None]))
    return on_one_core(runner, fold).models[head, count, ""], test


CLASSIFIERS = [name for name, head in HEADS.items() if "classification" in head.tasks]


@pytest.mark.parametrize("head", [*CLASSIFIERS, *OTHER_HEADS])
def test_what_every_classifier_must_do(head):
    features, labels, _ = cohort(60, classes=4, signal=2)
    features[:, -1] = 3
    train = np.flatnonzero((labels != 1) & (np.arange(len(labels)) < 320))
    before = features.copy()
    model, test = fitted(head, features, labels, train)
    predicted, scores = model.predict(features, test, 4, list(features[:, None]))
    assert (predicted == labels[test])[labels[test] != 1].mean() > 0.85 and 1 not in predicted
    assert np.isfinite(scores).all() and (scores.argmax(axis=1) == predicted).mean() > 0.97
    assert np.array_equal(features, before)
    again = Model.from_tensors(model.head, fitted(head, features, labels, train)[0].tensors())
    assert np.array_equal(again.predict(features, test, 4, list(features[:, None]))[1], scores)


def test_the_forest_scores_like_scikit_learns():
    features, labels, _ = cohort(300, classes=5, width=60, signal=0.8)
    features[:, 3] = features[:, 3].clip(0)
    model, test = fitted(
        "rf", features, labels, np.arange(800), AnalysisSettings(rf={"trees": 300})
    )
    theirs = RandomForestClassifier(300, random_state=0).fit(features[:800], labels[:800])
    predicted, shares = model.predict(features, test, 5)
    assert reference.matthews_corrcoef(labels[test], predicted) == pytest.approx(
        reference.matthews_corrcoef(labels[test], theirs.predict(features[test])), abs=0.02
    )
    reseeded = RandomForestClassifier(300, random_state=1).fit(features[:800], labels[:800])
    votes = [forest.predict_proba(features[test]).ravel() for forest in (theirs, reseeded)]
    _, with_reseeded, with_ours = np.corrcoef([*votes, shares.ravel()])[0]
    assert with_ours > with_reseeded - 0.02
    assert len(model.weights["child"]) == pytest.approx(
        sum(tree.tree_.node_count for tree in theirs), rel=0.1
    )


@pytest.mark.parametrize("head", ["svm", "rf", "fch"])
def test_only_views_of_training_tiles_are_used_and_none_is_scored(head):
    features, labels, _ = cohort()
    layers, train = np.stack([features, features + 0.5]), np.arange(200)
    model, test = fitted(head, layers, labels, train)
    scores = model.predict(features, test, 2)[1]
    layers[1, test] = np.nan
    assert np.array_equal(
        fitted(head, layers, labels, train)[0].predict(features, test, 2)[1], scores
    )
    assert not np.array_equal(
        fitted(head, features, labels, train)[0].predict(features, test, 2)[1], scores
    )


@pytest.mark.parametrize("cost", [1e-3, 3e-2])
def test_logistic_on_many_features_is_scikit_learns(cost):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(700, 200)) @ (
        rng.normal(size=(200, 600)) / np.arange(1, 201)[:, None]
    )
    features += 0.2 * rng.normal(size=features.shape)
    features = ((features - features.mean(axis=0)) / features.std(axis=0)).astype(np.float32)
    labels, rotated = (
        (features[:, 0] + rng.normal(size=700) > 0).astype(int),
        Rotated.of(features, np.ones(700)),
    )
    weight, bias = rotated.unrotated(
        rotated.solve(labels, np.ones((700, 1)), np.array([cost]), 400)[:, 0]
    )
    expected = LogisticRegression(alpha=1 / cost, tol=1e-8, max_iter=5000).fit(
        features.astype(float), labels
    )
    assert (features @ weight.T + bias)[:, 0] == pytest.approx(
        expected.decision_function(features), abs=0.02
    )
