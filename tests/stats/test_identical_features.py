"""The `duplicates` check on few or discrete features, where distinct samples can be equal."""

import shutil

import numpy as np
import pandas as pd
import pytest

from histodap import evaluate
from support import capsules, images
from support.capsules import QUICK, table_source

COUNT = 80


def get_verdict(features):
    groups = np.arange(len(features))
    options = {"heads": ["logistic"], "repeats": 1, "folds": 2, "fractions": [1]}
    result = evaluate(features, groups % 2, groups, controls=False, **options)
    return result.checks["duplicates"]


@pytest.mark.parametrize(("width", "is_binary"), [(5, False), (15, False), (200, True)])
def test_copied_rows_fail(width, is_binary):
    features = np.random.default_rng(0).normal(size=(COUNT, width))
    features = (features > 0).astype(float) if is_binary else features
    assert get_verdict(features) == "pass"
    features[-10:] = features[:10]
    assert get_verdict(features) == "fail"


def create_rows_with_defaults(rng):
    """Patients without tumor have only zeros, and two missing ones have the mean."""
    features = rng.random((COUNT, 8))
    features[:2] = 0
    features[2:4] = features[4:].mean(axis=0)
    return features


DISTINCT_SAMPLES = {
    "binary": lambda rng: rng.integers(2, size=(COUNT, 8)),
    "rounded": lambda rng: rng.normal(size=(COUNT, 2)).round(1),
    "one-hot": lambda rng: np.eye(40)[rng.integers(40, size=COUNT)],
    "functions of age": lambda rng: np.sin(rng.integers(40, 80, (COUNT, 1)) * rng.random(6)),
    "powers of age": lambda rng: np.r_[1:COUNT, 9][:, None] ** np.array([-1, 0.5, 1, 2, 3]),
    "defaults": create_rows_with_defaults,
}


@pytest.mark.parametrize("name", DISTINCT_SAMPLES)
def test_rows_that_may_be_equal_by_chance_are_not_checked(name):
    features = DISTINCT_SAMPLES[name](np.random.default_rng(0))
    assert len(np.unique(features, axis=0)) < COUNT
    assert get_verdict(features) == "not checked"


def test_identical_files_of_one_feature_fail(tmp_path):
    rng = np.random.default_rng(0)
    for index in range(12):
        path = images.write_features(tmp_path / f"{index}.h5", rng.normal(size=(4, 1)))
        shutil.copy(path, tmp_path / f"{index + 12}.h5")
    rows = [(f"{index}.h5", "ab"[index % 2], f"P{index}") for index in range(24)]
    dataset = table_source(images.write_table(tmp_path / "t.csv", rows))
    experiment = QUICK | {"dataset": "d", "unit": "donor", "controls": False}
    capsule = capsules.build(capsules.make(tmp_path / "c", {"d": dataset}, {"main": experiment}))
    checks = pd.read_csv(capsule.report("main") / "tables/checks.csv", index_col="name")
    assert checks.verdict.duplicates == "fail"
