"""A numeric covariate is read as numbers or refused, from a table and from Python."""

import numpy as np
import pandas as pd
import pytest

import histodap
from histodap import HistodapError
from histodap.samples import covariate
from support.listings import get_init_error, init_listing

AGES = [str(age) for age in range(60, 79)]
SETTINGS = {"repeats": 1, "folds": 2, "fractions": [1], "controls": False, "workers": 1}
INVALID_COLUMNS = [
    ([*AGES, "1,200"], "'1,200'"),
    ([*AGES, "1,200.5", "2,5"], "'1,200.5' and '2,5'"),
    ([*AGES, "50%"], "'50%' and '60'"),
    ([*(f"{age}0" for age in AGES), "1.200"], "'1.200'"),
    ([*AGES, "ninety"], "'ninety'"),
    ([f"{age} years" for age in [*AGES, 90]], "'60 years'"),
]


def write_table(directory, cells):
    rows = [(f"{i:02}.h5", "ab"[i % 2], f"P{i}", cell) for i, cell in enumerate(cells)]
    table = pd.DataFrame(rows, columns=["path", "label", "patient", "marker"])
    table.to_csv(directory / "t.csv", index=False)


def get_values(listing):
    samples = pd.DataFrame({"covariates": [entry.covariates for entry in listing.entries]})
    return covariate(samples, "marker")


def evaluate(cells, **options):
    features = np.random.default_rng(0).normal(size=(len(cells), 3))
    indices = np.arange(len(cells))
    return histodap.evaluate(
        features, indices % 2, indices, covariates={"marker": cells}, **SETTINGS, **options
    )


@pytest.mark.parametrize("option", ["--baseline", "--subgroup"])
def test_bounds_are_read_as_numbers_and_reported(tmp_path, option):
    write_table(tmp_path, [">89", "<0,1", "≥ 90", "95+", "−2,5", "n.d.", *AGES])
    listing = init_listing(tmp_path, "--table", "t.csv", option, "marker")
    expected = [89, 0.1, 90, 95, -2.5, np.nan, 60]
    np.testing.assert_array_equal(get_values(listing)[:7], expected)
    assert "'>89' as 89" in "\n".join(listing.notes)


@pytest.mark.parametrize(
    "cells",
    [
        ["1,200.5", "1,300", "2.5", "7"],
        ["1.200,5", "1.300", "2,5", "7"],
        ["1\u00a0200,5", "1\u00a0300", "2,5", "7"],
    ],
)
def test_unambiguous_thousands_separators_are_read(tmp_path, cells):
    write_table(tmp_path, cells)
    listing = init_listing(tmp_path, "--table", "t.csv", "--baseline", "marker")
    assert get_values(listing).tolist() == [1200.5, 1300, 2.5, 7]


def test_percentages_are_numbers(tmp_path):
    write_table(tmp_path, ["<1%", *(f"{age}%" for age in AGES)])
    listing = init_listing(tmp_path, "--table", "t.csv", "--baseline", "marker")
    assert get_values(listing).tolist() == [1, *range(60, 79)]


@pytest.mark.parametrize(("cells", "quoted_value"), INVALID_COLUMNS)
def test_ambiguous_numbers_are_refused(tmp_path, cells, quoted_value):
    write_table(tmp_path, cells)
    message = get_init_error(tmp_path, "--table", "t.csv", "--baseline", "marker")
    assert "t.csv" in message and "'marker'" in message and quoted_value in message
    with pytest.raises(HistodapError, match=f"'marker'.*{quoted_value}"):
        evaluate(cells)


@pytest.mark.parametrize("levels", [["<50", ">=50"], ["0", "1", "2", ">2"], ["1", "2a", "2b"]])
def test_few_levels_are_categories_and_reported(tmp_path, levels):
    write_table(tmp_path, levels * 4)
    listing = init_listing(tmp_path, "--table", "t.csv", "--baseline", "marker")
    assert get_values(listing).tolist() == levels * 4
    assert f"'marker' is read as {len(levels)} categories" in "\n".join(listing.notes)


def test_categorical_option_makes_codes_categories(tmp_path):
    write_table(tmp_path, [*AGES, "4A"])
    options = ["--table", "t.csv", "--baseline", "marker"]
    assert "--categorical" in get_init_error(tmp_path, *options)
    assert "'other'" in get_init_error(tmp_path, *options, "--categorical", "other")
    values = get_values(init_listing(tmp_path, *options, "--categorical", "marker"))
    assert values.dtype != float and values.nunique() == 20


def test_evaluate_reads_bounds_and_missing_values():
    with pytest.warns(UserWarning, match="'>89' as 89"):
        actual = evaluate([*AGES, "70,5", "NA", ">89"])
    expected = evaluate([*range(60, 79), 70.5, np.nan, 89])
    pd.testing.assert_frame_equal(actual.tables["added_value"], expected.tables["added_value"])


def test_numbers_in_one_cohort_and_text_in_another_are_refused():
    indices = np.arange(10)
    external = (np.eye(10, 3), indices % 2, indices + 100, {"marker": ["old", "young"] * 5})
    with pytest.raises(HistodapError, match="'marker'.*'old', 'young'"):
        evaluate([*AGES, "80"], external=external)


def test_label_with_a_bound_is_not_taken_for_classes(tmp_path):
    write_table(tmp_path, [*AGES, ">89"])
    options = ["--table", "t.csv", "--label", "marker"]
    assert "regression or classification" in get_init_error(tmp_path, *options)
    assert "row 21: '>89'" in get_init_error(tmp_path, *options, "--task", "regression")
