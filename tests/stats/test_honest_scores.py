"""Scores that used to mislead, through `histodap.evaluate`."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import matthews_corrcoef

from histodap import HistodapError, evaluate
from support.cohorts import cohort

QUICK = {"repeats": 1, "fractions": [1], "controls": False}


def rare(donors, positives, signal, tiles=8, seed=0):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(donors), tiles)
    labels = (groups < positives).astype(int)
    features = rng.normal(size=(len(groups), 8))
    features[:, 0] += signal * labels
    return features, labels, groups + 1000 * seed


def test_every_head_finds_a_rare_class():
    train, test = rare(100, 10, 0.8, 25), rare(200, 20, 0.8, 25, seed=1)
    options = QUICK | {"heads": ["svm", "rf", "logistic"], "settings": {"rf": {"trees": 100}}}
    result = evaluate(*train, external=test, **options)
    oracle = LogisticRegression(class_weight="balanced").fit(*train[:2]).predict(test[0])
    scores = result.table.set_index("head").mcc_external
    assert scores["logistic"] == pytest.approx(matthews_corrcoef(test[1], oracle), abs=0.005)
    assert scores.min() > 0.6 * scores["logistic"] > 0.1
    assert result.checks["classes_predicted"] == "pass"


def test_a_model_that_predicts_one_class_fails_a_check_and_has_no_mcc():
    result = evaluate(
        *rare(100, 10, 0.3), settings={"class_weight": "none", "holdout": 0.2}, **QUICK
    )
    assert result.checks["classes_predicted"] == "fail"
    assert result.table.filter(regex="^mcc_(in|ex|diff)").isna().all(axis=None)
    assert result.table.agreement[0] == "undefined"


def test_nothing_is_held_out_that_lacks_a_class():
    row = evaluate(*rare(40, 2, 12), **QUICK).table.iloc[0]
    assert (row.mcc_internal, row.agreement) == (1, "no external set")


def test_an_external_set_of_one_class_has_no_mcc_and_no_verdict():
    row = evaluate(*rare(40, 20, 12), external=rare(10, 0, 12, seed=1), **QUICK).table.iloc[0]
    assert np.isnan(row.mcc_external) and (row.acc_external, row.agreement) == (1, "undefined")


def test_an_external_set_without_ids_has_no_interval():
    result = evaluate(*cohort(), external=cohort(seed=1)[:2], **QUICK)
    row = result.table.iloc[0]
    assert row.mcc_external > 0 and np.isnan([row.mcc_external_low, row.acc_external_high]).all()
    assert (row.agreement, result.checks["shared_donors"]) == ("undefined", "not checked")


def test_slides_are_not_vouched_for_as_donors():
    checks = evaluate(*cohort(), split="slide", **QUICK).checks
    assert (checks["shared_slides"], checks["shared_donors"]) == ("pass", "not checked")


def test_a_given_split_without_ids_is_refused_or_fails_a_check():
    features, labels, _ = cohort()
    columns = {"split": np.where(np.arange(320) % 4, "train", "test")}
    with pytest.raises(HistodapError, match="neither a donor nor a slide"):
        evaluate(features, labels, columns=columns)
    checks = evaluate(features, labels, columns=columns, split="given", **QUICK).checks
    assert checks["split_without_ids"] == "fail"


def test_tiles_are_never_grouped_by_their_true_label():
    features, labels, groups = cohort()
    patients = groups // 2
    with pytest.raises(HistodapError, match="one label for each donor, and these have several"):
        evaluate(features, labels, patients, unit="donor", **QUICK)
    assert "slides" not in evaluate(features, labels, patients, split="slide", **QUICK).tables


@pytest.mark.parametrize("options", [{}, {"unit": "donor"}, {"split": "tile"}])
def test_the_order_of_rows_changes_nothing(options):
    data = cohort(tiles=2, signal=0.5)
    order = np.random.default_rng(0).permutation(80)
    settings = {"rf": {"trees": 10}, "fch": {"hidden": [4], "epochs": 2}}
    options = options | {"heads": ["svm", "rf", "fch"], "repeats": 1, "settings": settings}
    first, second = (evaluate(*own, **options) for own in (data, [a[order] for a in data]))
    assert all(table.equals(second.tables[name]) for name, table in first.tables.items())


def test_the_seed_settles_no_tie():
    train, test = cohort(signal=0.5), cohort(tiles=2, signal=0.5, seed=1)
    scores = {
        evaluate(*train, external=test, unit="donor", seed=seed, **QUICK).table.mcc_external[0]
        for seed in range(4)
    }
    assert len(scores) == 1
