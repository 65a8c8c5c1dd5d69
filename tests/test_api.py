"""The Python API beyond its scores: users' own heads, predictions, and finished experiments."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import matthews_corrcoef
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import histodap
from histodap import HistodapError, evaluate
from support import capsules, images
from support.capsules import QUICK, table_source
from support.cohorts import cohort

FAST = {"repeats": 1, "fractions": [1], "controls": False}


@pytest.mark.parametrize("estimator", [KNeighborsClassifier(), LinearSVC(), NearestCentroid()])
def test_an_estimator_is_a_head_and_the_result_predicts(estimator):
    train, test = cohort(), cohort(seed=1)
    result = evaluate(*train, heads=[estimator], external=test, **FAST)
    expected = make_pipeline(StandardScaler(), estimator).fit(*train[:2]).predict(test[0])
    assert np.array_equal(result.predict(test[0]), expected)
    assert result.table.mcc_external[0] == pytest.approx(matthews_corrcoef(test[1], expected))
    with pytest.raises(HistodapError, match="X has 29 features; expected 30"):
        result.predict(test[0][:, 1:])


def test_estimators_go_through_the_same_folds_and_controls_as_built_in_heads():
    heads = {"ours": "logistic", "theirs": LogisticRegression(class_weight="balanced")}
    heads["trees"] = ExtraTreesClassifier(5)
    first, second = (evaluate(*cohort(), heads=heads, repeats=1) for _ in range(2))
    scores = first.table.set_index("head").mcc_internal
    assert scores["ours"] == scores["theirs"] and first.table.equals(second.table)
    assert list(first.tables["leakage"].index) == list(heads)


def test_predict_goes_through_the_adapter():
    train, test = cohort(), cohort(seed=1)
    settings = {"adapter_features": 8, "fch": {"hidden": [8], "epochs": 3}}
    result = evaluate(*train, external=test, adapter=True, settings=settings, **FAST)
    found = matthews_corrcoef(test[1], result.predict(test[0]))
    assert found == pytest.approx(result.table.mcc_external[0])


def test_labels_are_read_as_a_table_reads_them():
    features, labels, groups = cohort()
    clean = np.array(["benign", "Tumour"], object)[labels]
    untidy = clean.copy()
    untidy[[8, 9]] = "tumour ", "TUMOUR"
    tables = (evaluate(features, own, groups, **FAST).table for own in (clean, untidy))
    pd.testing.assert_frame_equal(*tables)
    untidy[3] = "[Not Available]"
    with pytest.raises(HistodapError, match="label of row 3 is missing"):
        evaluate(features, untidy, groups)


def test_load_gives_an_experiments_tables_predictions_features_and_model(tmp_path):
    datasets = {
        "main": table_source(images.feature_table(tmp_path / "a")),
        "lab": table_source(images.feature_table(tmp_path / "b", 8, seed=1)),
    }
    experiment = QUICK | {"dataset": "main", "external": "lab"}
    capsule = capsules.build(capsules.make(tmp_path / "c", datasets, {"main": experiment}))
    study, (features, _, groups) = histodap.load(capsule.root, "main"), cohort(26, tiles=4)
    assert study.table.mcc_external[0] == pytest.approx(capsules.results(capsule).mcc_external[0])
    tested = study.predictions.query("partition == 'lab'")
    assert matthews_corrcoef(tested.label, tested.predicted) == pytest.approx(
        study.table.mcc_external[0]
    )
    outside = study.features[study.samples.part == "lab"]
    assert study.model.predict(outside).tolist() == tested.predicted.tolist()
    store = study.stores["main"]
    assert np.array_equal(store.bag("d3", "donor"), features[groups == 3])
    assert np.allclose(
        store.pooled(["f7", "f2"]), [features[groups == n].mean(0) for n in (7, 2)], atol=1e-6
    )
    with pytest.raises(HistodapError, match="did you mean 'main'"):
        histodap.load(capsule.root, "mian")
