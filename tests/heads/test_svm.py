"""The SVM's shortcuts against libsvm on all the samples."""

from itertools import combinations

import numpy as np
import pytest
from sklearn.svm import SVC

from histodap.heads import interior_point, svm_solver
from histodap.heads.svm import LinearSvm
from histodap.heads.training import Scaler, TrainSet


def problem(sizes, width, apart, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    centres = apart * rng.normal(size=(len(sizes), width)) / np.sqrt(width)
    return (centres[labels] + rng.normal(size=(len(labels), width))).astype(np.float32), labels


def fit(features, labels, counts, C=1.0, class_weight="none"):
    width = features.shape[1]
    scaler = Scaler(np.arange(width), np.zeros(width, np.float32), np.ones(width, np.float32))
    train_set = TrainSet(
        features[None], np.arange(len(labels)), labels, scaler, class_weight != "none"
    )
    return LinearSvm(C=C).fit(train_set, counts, None)


def assert_solves(features, signs, C, weight, bias):
    """No higher a cost than libsvm's, and the same plane."""

    def cost(weight, bias):
        return weight @ weight / 2 + C * (1 - signs * (features @ weight + bias)).clip(0).sum()

    theirs = SVC(kernel="linear", C=C, tol=1e-5).fit(features, signs)
    allowed = 1e-3 * C * len(theirs.support_)  # libsvm's default tolerance, for each of them
    assert cost(weight, bias) < cost(theirs.coef_[0], theirs.intercept_[0]) + allowed
    assert features @ weight + bias == pytest.approx(theirs.decision_function(features), abs=0.02)


@pytest.mark.parametrize(
    ("sizes", "width", "apart", "C"),
    [
        pytest.param((500, 400, 450), 40, 5, 1, id="separable"),
        pytest.param((500, 400), 12, 1, 1, id="overlapping"),
        pytest.param((300, 300), 400, 1, 1, id="wide"),
        pytest.param((900, 2, 40), 10, 2, 1, id="unbalanced"),
        pytest.param((400, 400), 10, 1, 1e-4, id="no sample on the margin"),
    ],
)
def test_every_pair_and_count_gets_libsvms_plane(sizes, width, apart, C):
    features, labels = problem(sizes, width, apart)
    counts = [width // 2, width]
    for count, model in zip(counts, fit(features, labels, counts, C), strict=True):
        for at, pair in enumerate(combinations(range(len(sizes)), 2)):
            own = np.isin(labels, pair)
            signs = np.where(labels[own] == pair[1], 1, -1)
            assert_solves(features[own, :count], signs, C, model["weight"][at], model["bias"][at])


@pytest.mark.parametrize("seed", range(12))
def test_the_interior_point_converges_on_copies_and_constant_or_equal_features(seed):
    rng = np.random.default_rng(seed)
    features, labels = problem(rng.integers(5, 90, 2), 6, rng.uniform(0.5, 6), seed)
    features[:, 0], features[:, 1], features[:4] = 0, features[:, 2], features[4:8]
    signs, C = 2 * labels - 1, 10 ** rng.uniform(-3, 1.5)
    assert_solves(
        features, signs, C, *interior_point.hyperplane(features, signs, np.full(len(signs), C))
    )


@pytest.mark.parametrize(
    ("module", "limit", "value"),
    [
        (svm_solver, "_HELD_VALUES", 0),
        (svm_solver, "_HELD_VALUES", 5000),
        (svm_solver, "MAX_GRAM_ROWS", 0),
        (interior_point, "_MAX_STEPS", 2),
    ],
)
def test_running_out_of_room_or_steps_changes_nothing(monkeypatch, module, limit, value):
    features, labels = problem((300, 300, 20, 300), 8, 1)
    [expected] = fit(features, labels, [8])
    monkeypatch.setattr(module, limit, value)
    [found] = fit(features, labels, [8])
    for name, values in expected.items():
        assert found[name] == pytest.approx(values, abs=0.01)


@pytest.mark.parametrize(("sizes", "width"), [((900, 90, 300), 8), ((100, 12), 40)])
def test_balanced_classes_give_libsvms_weighted_planes(sizes, width):
    features, labels = problem(sizes, width, 1)
    [ours] = fit(features, labels, [width], class_weight="balanced")
    theirs = SVC(kernel="linear", class_weight="balanced", decision_function_shape="ovo", tol=1e-5)
    margins = theirs.fit(features, labels).decision_function(features).reshape(len(labels), -1)
    sign = 1 if len(sizes) == 2 else -1
    assert features @ ours["weight"].T + ours["bias"] == pytest.approx(sign * margins, abs=0.02)
