"""Clinical tables as the GDC and REDCap export them."""

import uuid

import pandas as pd
import pytest

from support.listings import create_files, get_init_error, init_listing

GDC_OPTIONS = ["--files", "h5", "--clinical", "c.tsv", "--event", "vital_status=Dead"]
DEATH = ["--time", "days_to_death"]
FOLLOW_UP = ["--time", "days_to_last_follow_up"]
EXPECTED_LABELS = {f"TCGA-ZZ-90{i:02}": f"{100 + i}{'+' * (i % 2)}" for i in range(30)}


@pytest.fixture
def gdc_table(tmp_path):
    """Two rows a patient. Every other patient died, and some of those had an earlier visit."""
    rows = []
    for index, barcode in enumerate(EXPECTED_LABELS):
        death = ("Dead", 100 + index, 50 if index % 6 == 0 else "'--")
        outcome = ("Alive", "'--", 100 + index) if index % 2 else death
        rows += [(uuid.UUID(int=index), barcode, *outcome, name) for name in ("drug", "radiation")]
    header = ["case_id", "case_submitter_id", "vital_status", DEATH[1], FOLLOW_UP[1], "treatment"]
    create_files(tmp_path / "h5", [f"{barcode}-01Z-00-DX1.h5" for barcode in EXPECTED_LABELS])
    table = pd.DataFrame(rows, columns=header)
    table.to_csv(tmp_path / "c.tsv", sep="\t", index=False)
    return table


def get_labels(listing):
    return {entry.donor: entry.label for entry in listing.included}


def test_time_is_the_first_value_that_is_not_missing(tmp_path, gdc_table):
    listing = init_listing(tmp_path, *GDC_OPTIONS, *DEATH, *FOLLOW_UP)
    assert get_labels(listing) == EXPECTED_LABELS
    assert "donor: column 'case_submitter_id'" in listing.notes
    assert "ignored: 'case_id', 'treatment'" in listing.notes


def test_prefixed_headings_select_the_complete_barcode_column(tmp_path, gdc_table):
    table = gdc_table.rename(
        columns={"case_id": "cases.case_id", "case_submitter_id": "cases.submitter_id"}
    )
    treatment_ids = table["cases.submitter_id"] + "_treatment"
    table["treatments.submitter_id"] = treatment_ids.where(table.index > 3, "'--")
    table.to_csv(tmp_path / "c.tsv", sep="\t", index=False)
    assert get_labels(init_listing(tmp_path, *GDC_OPTIONS, *DEATH, *FOLLOW_UP)) == EXPECTED_LABELS


def test_slide_table_with_uuids_is_joined_on_them(tmp_path, gdc_table):
    slides = gdc_table[::2].assign(path=lambda table: table.index.astype(str) + ".h5")
    slides[["path", "case_id"]].to_csv(tmp_path / "t.csv", index=False)
    listing = init_listing(tmp_path, "--table", "t.csv", *GDC_OPTIONS[2:], *DEATH, *FOLLOW_UP)
    assert sorted(get_labels(listing).values()) == sorted(EXPECTED_LABELS.values())


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (DEATH, "0 of 15 patients with an event and 15 of 15 censored"),
        (FOLLOW_UP, "10 of 15 patients with an event and 0 of 15 censored"),
        ([*FOLLOW_UP, *DEATH], "`--time days_to_death` first"),
        ([*DEATH, "--time", "last_follow_up"], "did you mean 'days_to_last_follow_up'"),
    ],
)
def test_times_that_would_bias_the_study_are_refused(
    tmp_path, gdc_table, options, expected_message
):
    options = [*GDC_OPTIONS, "--donor", "case_submitter_id", *options]
    assert expected_message in get_init_error(tmp_path, *options)


def test_times_missing_in_both_groups_are_excluded(tmp_path, gdc_table):
    gdc_table.loc[:17, [DEATH[1], FOLLOW_UP[1]]] = "'--"
    gdc_table.to_csv(tmp_path / "c.tsv", sep="\t", index=False)
    listing = init_listing(tmp_path, *GDC_OPTIONS, *DEATH, *FOLLOW_UP)
    assert "left out: 9 with no time" in listing.describe()


@pytest.mark.parametrize("option", ["--label", "--table", "--event"])
def test_repeated_single_value_option_is_refused(tmp_path, option):
    message = get_init_error(tmp_path, option, "a", f"{option}=b")
    assert f"{option} was given 2 times" in message


def write_redcap_export(directory, empty_cell, extra_rows=()):
    rows = []
    for index in range(6):
        rows.append((f"P{index}", "visit", empty_cell, 70 + index))
        rows.append((f"P{index}", "", "ab"[index % 2], empty_cell))
        rows.append((f"P{index}", "biopsy", empty_cell, empty_cell))
    header = ["patient_id", "redcap_repeat_instrument", "label", "weight"]
    pd.DataFrame([*rows, *extra_rows], columns=header).to_csv(directory / "c.csv", index=False)
    create_files(directory / "h5", [f"P{index}.h5" for index in range(6)])
    return ["--files", "h5", "--clinical", "c.csv", "--baseline", "weight"]


@pytest.mark.parametrize("empty_cell", ["", "NA", "[Not Available]"])
def test_patient_gets_the_only_value_among_several_rows(tmp_path, empty_cell):
    listing = init_listing(tmp_path, *write_redcap_export(tmp_path, empty_cell))
    actual = [(entry.label, entry.covariates) for entry in listing.included]
    assert actual == [("ab"[i % 2], f'{{"weight": "{70 + i}"}}') for i in range(6)]


def test_distinct_values_of_a_patient_are_refused(tmp_path):
    options = write_redcap_export(tmp_path, "", [("P0", "", "b", "")])
    assert "several 'label': 'a' (row 3), 'b' (row 20)" in get_init_error(tmp_path, *options)


def test_spellings_of_one_value_are_no_conflict(tmp_path):
    options = write_redcap_export(tmp_path, "", [("P0", "", "A", "70.0")])
    entry = init_listing(tmp_path, *options).included[0]
    assert (entry.label, entry.covariates) == ("a", '{"weight": "70"}')
