"""A tumour's label is not given to a TCGA slide of normal tissue."""

import pytest

from support.images import write_table
from support.listings import create_files, init_listing

PATIENTS = [f"TCGA-ZZ-90{index:02}" for index in range(12)]
SUBTYPES = {patient: ("LUAD", "LUSC")[index % 2] for index, patient in enumerate(PATIENTS)}
TUMOR_FILES = [f"{patient}-01Z-00-DX1.h5" for patient in PATIENTS[:10]]
NORMAL_FILES = [f"{patient}-11A-01-TS1.h5" for patient in PATIENTS[6:]]


def write_inputs(directory, layout, labels):
    """Write `labels`, which maps file names to labels, and return the options of `init`."""
    if layout == "class directories":
        for name, label in labels.items():
            create_files(directory / "h5" / label, [name])
        return ["--files", "h5"]
    create_files(directory / "h5", labels)
    if layout == "clinical":
        rows = {name[:12]: label for name, label in labels.items()}.items()
        write_table(directory / "t.csv", rows, "patient,label")
    else:
        write_table(directory / "t.csv", labels.items(), "slide_id,label")
    return ["--files", "h5", f"--{layout}", "t.csv"]


def get_subtype_labels(names):
    return {name: SUBTYPES[name[:12]] for name in names}


def get_included_names(listing):
    return {entry.name for entry in listing.included}


@pytest.mark.parametrize("layout", ["clinical", "table", "class directories"])
def test_normal_slides_are_excluded_and_counted(tmp_path, layout):
    options = write_inputs(tmp_path, layout, get_subtype_labels(TUMOR_FILES + NORMAL_FILES))
    listing = init_listing(tmp_path, *options)
    assert get_included_names(listing) == set(TUMOR_FILES)
    assert "TCGA sample types: 10 tumour (diagnostic), 6 normal (frozen)" in listing.describe()
    assert any(line.startswith("left out: 6 with normal tissue") for line in listing.describe())


@pytest.mark.parametrize("layout", ["table", "class directories"])
def test_tumor_against_normal_keeps_every_slide(tmp_path, layout):
    # A pathologist found no tumour on the first tumour slide.
    labels = get_subtype_labels(TUMOR_FILES) | dict.fromkeys([TUMOR_FILES[0], *NORMAL_FILES], "0")
    listing = init_listing(tmp_path, *write_inputs(tmp_path, layout, labels))
    assert get_included_names(listing) == set(labels)


def test_continuous_label_of_a_patient_without_tumor_slide_is_excluded(tmp_path):
    labels = {name: f"0.{name[10:12]}" for name in TUMOR_FILES + NORMAL_FILES[-2:]}
    options = write_inputs(tmp_path, "clinical", labels)
    listing = init_listing(tmp_path, *options, "--task", "regression")
    assert get_included_names(listing) == set(TUMOR_FILES)


def test_study_of_normal_slides_only_keeps_them(tmp_path):
    options = write_inputs(tmp_path, "clinical", get_subtype_labels(NORMAL_FILES))
    assert get_included_names(init_listing(tmp_path, *options)) == set(NORMAL_FILES)


@pytest.mark.parametrize("layout", ["clinical", "class directories"])
def test_option_keeps_normal_slides(tmp_path, layout):
    labels = get_subtype_labels(TUMOR_FILES + NORMAL_FILES)
    options = write_inputs(tmp_path, layout, labels)
    listing = init_listing(tmp_path, *options, "--keep-normal-slides")
    assert get_included_names(listing) == set(labels)
