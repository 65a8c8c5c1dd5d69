"""Each check fails on the fault that it is for, and passes on clean data."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from histodap import HistodapError, evaluate
from histodap.splits.base import CROSS_VALIDATION
from histodap.stats.duplicates import find_copies
from histodap.tiles.fingerprint import ANGLES, RINGS, fingerprint
from support.capsules import ROOT, shell
from support.cohorts import cohort
from support.images import glass, texture

SMALL_NETWORK = {"adapter_features": 40, "fch": {"hidden": [32], "epochs": 15, "lr": 1e-3}}


def failed(result):
    return {name for name, verdict in result.checks.items() if verdict == "fail"}


def test_clean_data_passes_and_agrees():
    result = evaluate(*cohort(400, tiles=4, signal=1.5), repeats=2)
    assert not failed(result) and result.checks["random_labels"] == "pass"
    assert result.table.agreement[0] == "agrees"
    at_full_width = result.tables["random_ranking"].iloc[-1]
    assert at_full_width.mcc_random == pytest.approx(at_full_width.mcc_ranked, abs=0.005)
    assert result.tables["random_ranking"].mcc_random.iloc[0] < at_full_width.mcc_random - 0.1
    assert result.tables["top_features"].feature.iloc[0] < 6


def test_features_that_only_identify_the_donor():
    data = cohort(60, width=100, signal=0, identity=2)
    honest, leaky = (evaluate(*data, repeats=2, split=split) for split in ("donor", "tile"))
    assert honest.table.mcc_internal_low[0] < 0 < honest.table.mcc_internal_high[0] and not failed(
        honest
    )
    assert leaky.table.mcc_internal[0] > 0.8 and failed(leaky) == {"random_labels", "shared_donors"}
    assert abs(leaky.tables["random_labels"].mcc["tiles"]) < 0.1
    assert honest.tables["leakage"].gap["svm"] > 0.6 and leaky.tables["leakage"].gap["svm"] > 0.6


@pytest.mark.parametrize(
    ("adapter", "leaks"), [("off", False), ("per-fold", False), ("once", True)]
)
def test_five_thousand_noise_features_on_a_hundred_samples(adapter, leaks):
    data = cohort(100, tiles=1, width=5000, signal=0)
    result = evaluate(
        *data, repeats=2, fractions=[0.1], adapter=adapter, controls=False, settings=SMALL_NETWORK
    )
    assert result.table.mcc_internal[0] > 0.9 if leaks else abs(result.table.mcc_internal[0]) < 0.25
    assert ("adapter" in failed(result)) == leaks
    assert result.record.rankings.shape[1] == (40 if leaks else 5000)


def test_a_shifted_external_set_disagrees_and_influences_nothing():
    data, (features, labels, groups) = cohort(60, signal=1.5), cohort(60, signal=1.5, seed=1)
    shifted = features + 4 * np.random.default_rng(0).normal(size=(60, 30)).repeat(8, axis=0)
    same, other = (
        evaluate(*data, repeats=2, controls=False, external=(own, labels, groups)).table
        for own in (features, shifted)
    )
    assert other.agreement[0] == "disagrees" != same.agreement[0]
    assert same.filter(regex="internal|n_features").equals(
        other.filter(regex="internal|n_features")
    )


def test_a_donor_or_a_copy_shared_with_the_external_set():
    data, (features, labels, groups) = cohort(), cohort(seed=1)
    quick = {"repeats": 1, "controls": False}
    assert failed(
        evaluate(*data, external=(features, labels, np.where(groups == 1000, 0, groups)), **quick)
    ) == {"shared_donors"}
    features[0] = data[0][0]
    assert failed(evaluate(*data, external=(features, labels, groups), **quick)) == {"duplicates"}


def test_a_label_confounded_with_site():
    features, labels, groups = cohort()
    sites = {"fail": np.where(groups < 4, 1 - labels, labels), "not checked": groups // 2 % 2}
    for verdict, site in sites.items():
        assert (
            evaluate(
                features, labels, groups, repeats=1, controls=False, columns={"site": site}
            ).checks["site_confounding"]
            == verdict
        )
    by_site = evaluate(
        features,
        labels,
        groups,
        split="site",
        repeats=1,
        controls=False,
        columns={"site": groups // 4},
    )
    assert (
        pd.Series(by_site.record.evaluations[CROSS_VALIDATION].folds[0])
        .groupby(groups // 4)
        .nunique()
        == 1
    ).all()


@pytest.mark.parametrize("column", ["fold", "split"])
def test_a_split_made_elsewhere_is_used_and_audited(column):
    features, labels, groups = cohort(width=100, signal=0.5, identity=2)
    for folds, faults in (
        (np.arange(320) % 4, {"random_labels", "shared_donors"}),
        (groups // 2 % 4, set()),
    ):
        given = folds if column == "fold" else np.where(folds == 0, "test", "train")
        result = evaluate(features, labels, groups, repeats=1, columns={column: given})
        assert failed(result) == faults
        evaluations = result.record.evaluations
        assert (
            np.array_equal(evaluations[CROSS_VALIDATION].folds[0], folds)
            if column == "fold"
            else (folds[evaluations["given test"].rows] == 0).all()
        )


def test_scoring_per_donor_is_learning_from_each_donors_mean():
    features, labels, groups = cohort(tiles=7, signal=0.6)
    quick = {"repeats": 1, "controls": False}
    pooled = evaluate(features, labels, groups, unit="donor", **quick)
    means = evaluate(features.reshape(40, 7, -1).mean(axis=1), labels[::7], groups[::7], **quick)
    pd.testing.assert_frame_equal(pooled.table, means.table, atol=1e-3)


def test_a_paired_comparison_finds_the_better_head():
    features, _, groups = cohort(80, width=4, signal=0, identity=0)
    crossed = features[:, 0] * features[:, 1] > 0
    result = evaluate(
        features,
        crossed,
        groups,
        heads=["rf", "svm"],
        repeats=1,
        fractions=[1],
        controls=False,
        settings={"rf": {"trees": 50}},
    )
    pair = result.tables["pairs"].loc[CROSS_VALIDATION, "rf", "svm"]
    assert pair.mcc_difference_low > 0.5 and pair.mcc_difference == pytest.approx(
        -result.table.mcc_internal.diff()[1]
    )


def test_the_paper_protocol_switches_on_every_published_choice():
    result = evaluate(
        *cohort(), protocol="paper", repeats=2, settings=SMALL_NETWORK | {"rf": {"trees": 10}}
    )
    assert result.table["head"].tolist() == ["fch", "svm", "rf"] and {
        "adapter",
        "shared_donors",
    } <= failed(result)
    assert (
        result.table.mcc_internal_low.tolist() == result.tables["intervals"].over_folds_low.tolist()
    )


def test_workers_change_nothing():
    settings = SMALL_NETWORK | {"rf": {"trees": 20}}
    one, two = (
        evaluate(
            *cohort(),
            heads=["svm", "rf", "fch", "logistic"],
            repeats=1,
            settings=settings,
            workers=n,
        )
        for n in (1, 2)
    )
    assert all(table.equals(two.tables[name]) for name, table in one.tables.items())


X, Y, G = cohort(12)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((X, Y * 0, G), {}, "two classes or more"),
        ((X, Y, G % 4), {}, "5 folds need 5 donors"),
        ((X, G, G), {}, "in one only"),
        ((X, Y), {}, "neither a donor nor a slide"),
        ((X * 0, Y, G), {}, "every feature is constant"),
        ((np.where(G[:, None] == 1, np.nan, X), Y, G), {}, "row 8 has features that are NaN"),
        ((X, Y[1:], G), {}, "96 rows"),
        ((X, Y, np.where(G == 1, np.nan, G)), {}, "donor of row 8 is missing"),
        ((X, Y, G), {"external": (X, Y + 1, G + 50)}, "never seen in training: '2'"),
        ((X, Y, G), {"external": (X[:, 1:], Y, G + 50)}, "external X has 29"),
        ((X, Y, G), {"heads": ["xgb"]}, "heads: .*'svm'"),
        ((X, Y, G), {"workers": 0}, "1 or more"),
    ],
)
def test_a_degenerate_study_gets_a_message(arguments, options, message):
    with pytest.raises(HistodapError, match=message):
        evaluate(*arguments, **options)


def test_a_class_in_one_donor_is_named():
    result = evaluate(X, np.where(G == 0, 7, Y), G, repeats=1, controls=False)
    assert "'7'" in result.record.notes[-1] and result.table.agreement[0] == "no external set"


def test_the_numeric_core_runs_without_dvc_or_openslide():
    code = "import sys; sys.modules.update(dvc=None, openslide=None)\n"
    code += "import histodap, numpy as np; n = np.arange(40)\n"
    assert "logistic" in shell(
        ROOT,
        "python",
        "-c",
        code + "print(histodap.evaluate(np.c_[n % 2, n], n % 2, n, repeats=1))",
    )


def fingerprints(pictures):
    return np.stack(
        [np.frombuffer(fingerprint(p), np.uint8).reshape(RINGS, ANGLES) for p in pictures]
    )


@pytest.mark.parametrize("leaf", [2048, 32])
def test_flipped_and_rotated_copies_are_found_and_blank_tiles_are_exempt(monkeypatch, leaf):
    monkeypatch.setattr("histodap.stats.duplicates._LEAF", leaf)
    tiles = [Image.fromarray(texture(96, 96, seed=seed)) for seed in range(100)]
    copies = [tiles[at].transpose(how) for at, how in enumerate(Image.Transpose)]
    copies += [tiles[7].rotate(33, Image.Resampling.BICUBIC)]
    prints = fingerprints(tiles + copies + [Image.fromarray(glass(96, 96))] * 2)
    assert find_copies(None, prints, np.arange(110)).tolist() == [[at, 100 + at] for at in range(8)]
    assert not len(find_copies(None, prints, np.arange(110) % 100))


def test_copies_in_real_images(real_data):
    found = {}
    for name in ("lc25000-colon", "kather2016"):
        table = pd.read_csv(real_data / name / "tiles.csv")
        pairs = find_copies(
            None,
            fingerprints(Image.open(real_data / name / p) for p in table.path),
            table.index.to_numpy(),
        )
        found[name] = table, pairs
    table, pairs = found["lc25000-colon"]
    assert (table.original.to_numpy()[pairs[:, 0]] == table.original.to_numpy()[pairs[:, 1]]).all()
    assert len(np.unique(pairs)) / table.original.duplicated(keep=False).sum() > 0.45
    assert not len(found["kather2016"][1])
