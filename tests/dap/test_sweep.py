from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, precision_score, recall_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.multicomp import pairwise_tukeyhsd

from histodap import HistodapError
from histodap.dap.engine import run_sweep
from histodap.dap.layout import lay_out
from histodap.report.tables import tables_from
from histodap.samples import HELD_OUT, INTERNAL, Cohort, sample_table
from histodap.spec.analysis import SweepSettings
from histodap.stats.sweep_statistics import INTERNAL_TEST
from support.cohorts import cohort

TRAIN = "train"


def splits_of(sweep):
    """A row per size, replicate and sample, with its side."""
    frames, held = [], sweep.evaluations.get(HELD_OUT)
    for size in sorted(sweep.settings.sizes):
        evaluation = sweep.evaluations[f"size {size}"]
        for replicate, _, trained, tested in evaluation.splits():
            sides = sweep.samples.part.replace(INTERNAL, INTERNAL_TEST)
            sides[evaluation.rows[trained]] = TRAIN
            if held:
                sides[held.rows[held.folds[replicate] == 0]] = HELD_OUT
            rows = evaluation.rows[trained | tested]
            own = {
                "size": size,
                "replicate": replicate,
                "row": rows,
                "side": sides[rows].to_numpy(),
            }
            frames.append(pd.DataFrame(own))
    return pd.concat(frames, ignore_index=True)


def samples_of(labels, groups, part=INTERNAL):
    return sample_table(
        {"tile": np.arange(len(labels)), "donor": groups, "label": labels, "part": part}
    )


@settings(max_examples=15)
@given(st.integers(0, 999), st.integers(2, 3), st.sampled_from(["images", "donors"]))
def test_subsets_are_nested_balanced_and_split_by_donor(seed, classes, vary):
    _, labels, groups = cohort(60, tiles=2, classes=classes)
    samples = samples_of(labels, groups)
    splits = splits_of(
        lay_out(samples, {}, SweepSettings(sizes=[31, 12, 20], replicates=2, seed=seed, vary=vary))
    )
    for _, replicate in splits.join(samples, on="row").groupby("replicate"):
        assert (replicate.groupby(["size", "donor"]).side.nunique() == 1).all()
        subsets = {size: rows[rows.side != HELD_OUT] for size, rows in replicate.groupby("size")}
        assert all(set(small.row) < set(large.row) for small, large in pairwise(subsets.values()))
        for size, rows in subsets.items():
            counts = rows.groupby("label")["tile" if vary == "images" else "donor"].nunique()
            assert counts.sum() == size and np.ptp(counts) <= 1
            assert (
                rows.label[rows.side == TRAIN].nunique() == classes
                and (rows.side == INTERNAL_TEST).any()
            )


def test_too_large_a_size_is_refused():
    with pytest.raises(
        HistodapError, match="asks for 1000 images, and a balanced subset can have 256"
    ):
        lay_out(samples_of(*cohort()[1:]), {}, SweepSettings())


@pytest.fixture(scope="module")
def study():
    parts = [cohort(60), cohort(30, seed=1), cohort(30, signal=0, seed=2), cohort(30, seed=3)]
    features, labels, groups = (np.concatenate(own) for own in zip(*parts, strict=True))
    samples = samples_of(
        labels, groups, np.repeat([INTERNAL, "lab", "unrelated", "related"], [480, 240, 240, 240])
    )
    roles = {"lab": "external", "unrelated": "off target", "related": "off target"}
    encoders = {"good": features, "poor": features[:, 6:]}
    plan = SweepSettings(sizes=[10, 40, 300, 400], replicates=4, positive="1", margin=0.04)
    record = run_sweep(
        {name: Cohort(samples, own[None], roles) for name, own in encoders.items()}, plan
    )
    return features, labels, record, tables_from(record)


def test_each_model_matches_scikit_learn(study):
    features, labels, record, tables = study
    for (size, replicate), rows in splits_of(record).groupby(["size", "replicate"]):
        train, test = (rows.row[rows.side == side] for side in (TRAIN, "lab"))
        pair = (
            labels[test],
            make_pipeline(
                StandardScaler(),
                LogisticRegression(
                    class_weight="balanced",
                ),
            )
            .fit(features[train], labels[train])
            .predict(features[test]),
        )
        expected = [
            accuracy_score(*pair),
            precision_score(*pair),
            recall_score(*pair),
            recall_score(*pair, pos_label=0),
        ]
        assert tables["models"].loc["good", size, replicate, "lab"].iloc[
            :4
        ].tolist() == pytest.approx(expected, abs=0.01)


def test_statistics_match_statsmodels_and_scipy(study):
    tables = study[3]
    models = (
        tables["models"].reset_index().rename(columns={"size": "n"}).astype({"encoder": object})
    )
    outside, inside = (models[models.part == part] for part in ("lab", INTERNAL_TEST))
    expected = anova_lm(ols("acc ~ C(n) + C(encoder) + C(n):C(encoder)", outside).fit())[:3]
    found = tables["anova"].sort_index().loc["lab", "acc"].loc[["size", "encoder", "interaction"]]
    assert found[["f", "p"]].to_numpy() == pytest.approx(expected[["F", "PR(>F)"]].to_numpy())
    tukey = pairwise_tukeyhsd(outside.acc, outside.encoder + " at " + outside.n.astype(str))
    names = [
        (tukey.groupsunique[a], tukey.groupsunique[b])
        for a, b in zip(*np.triu_indices(8, 1), strict=True)
    ]
    by_pair = dict(zip(map(frozenset, names), tukey.pvalues, strict=True))
    ours = tables["tukey"].loc["lab"].p
    assert len(ours) == 16 and ours.tolist() == pytest.approx(
        [by_pair[frozenset(pair)] for pair in ours.index], abs=1e-9
    )
    assert tables["correlation"].r2["all"] == pytest.approx(
        stats.linregress(inside.acc, outside.acc).rvalue ** 2
    )
    assert tables["results"].acc_se["good", 10, "lab"] == pytest.approx(stats.sem(outside.acc[:4]))


def test_findings_are_the_planted_ones(study):
    tables = study[3]
    assert tables["plateau"].finding.to_dict() == {"good": "levels off", "poor": "at chance"}
    assert tables["choice"].encoder.tolist() == ["good", "good"]
    assert tables["checks"].verdict.filter(like="off_target").tolist() == ["pass", "fail"]
    row = tables["results"].loc["good", 400, "lab"]
    assert row.acc_high - row.acc_low > 4 * row.acc_se
