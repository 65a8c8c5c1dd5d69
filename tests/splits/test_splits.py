import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from histodap.samples import HELD_OUT, INTERNAL, sample_table
from histodap.spec.analysis import AnalysisSettings
from histodap.splits.base import CROSS_VALIDATION, GroupedFolds
from histodap.splits.design import design_study
from histodap.stats.predictions import evaluations_of
from histodap.tasks.classification import Classification


def draw_folds(samples, level, settings, repeats):
    samples = samples.reset_index(drop=True)
    splitter = GroupedFolds(level, settings.folds, repeats, settings.seed)
    splits = splitter.split(samples, Classification.of(samples))
    return evaluations_of(splits, np.zeros(len(samples)))[CROSS_VALIDATION].folds


def samples_of(donors, labels):
    return sample_table(
        {"tile": np.arange(len(labels)), "donor": donors, "label": labels, "part": INTERNAL}
    )


@given(st.integers(0, 10**6), st.integers(10, 60), st.booleans())
def test_splits_keep_donors_whole_and_ignore_row_order(seed, count, mixed):
    rng = np.random.default_rng(seed)
    donors = np.repeat(np.arange(count), rng.integers(1, 9, count))
    labels = np.where(donors < 2, 9, rng.integers(3, size=len(donors)) if mixed else donors % 3)
    plan, samples = AnalysisSettings(seed=seed), samples_of(donors, labels)
    parts = design_study(samples, {}, plan, as_published=True).samples
    assert (parts.groupby("donor").part.nunique() == 1).all()
    assert parts.donor[parts.part == HELD_OUT].nunique() == pytest.approx(
        count / 5 if count >= 25 else 0, abs=1
    )
    internal = parts[parts.part == INTERNAL]
    folds = draw_folds(internal, "donor", plan, 3)
    assert len({pd.factorize(own)[0].tobytes() for own in folds}) == 3
    for own in folds:
        by_fold = internal.assign(fold=own)
        assert (by_fold.groupby("donor").fold.nunique() == 1).all()
        assert np.ptp(by_fold.groupby("fold").donor.nunique()) <= 1 and len(set(own)) == 5
        assert by_fold.fold[by_fold.label == "9"].nunique() == 2
    assert np.array_equal(draw_folds(internal[::-1], "donor", plan, 3)[:, ::-1], folds)


def test_a_tile_split_is_stratified():
    labels = np.repeat([0, 1, 2], [500, 300, 50])
    design = design_study(samples_of(None, labels), {}, AnalysisSettings(split="tile", holdout=0.2))
    assert np.bincount(labels[design.samples.part == HELD_OUT]).tolist() == [100, 60, 10]
    [folds] = draw_folds(
        design.samples[design.samples.part == INTERNAL], "tile", AnalysisSettings(), 1
    )
    assert (
        pd.crosstab(folds, labels[design.samples.part == INTERNAL]).to_numpy().tolist()
        == [[80, 48, 8]] * 5
    )


def test_kathers_ten_slides_give_ten_different_repeats(real_data):
    table = pd.read_csv(real_data / "kather2016/tiles.csv", dtype=str)
    folds = draw_folds(samples_of(table.slide, table.label), "donor", AnalysisSettings(), 10)
    assert len({pd.factorize(own)[0].tobytes() for own in folds}) == 10
    assert all(len(set(own[table.label == "EMPTY"])) == 2 for own in folds)
