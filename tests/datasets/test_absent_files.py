"""Files that disappear after `init` stop the study."""

import pytest

from histodap.storage.capsule import Capsule
from support.capsules import build, cli, replace_in
from support.images import write_table
from support.listings import create_files, init_listing, read_study_listing


def init_with_one_absent_file(directory, table_option):
    rows = [(f"MRN{index}", f"MRN{index}", "ab"[index % 2]) for index in range(10)]
    write_table(directory / "t.csv", rows, "patient,slide_id,label")
    create_files(directory / "h5", [f"MRN{index}.h5" for index in range(9)])
    assert len(init_listing(directory, "--files", "h5", table_option, "t.csv").included) == 9
    return directory / "study/specs/datasets/main.yaml"


@pytest.mark.parametrize("table_option", ["--table", "--clinical"])
def test_more_absent_files_than_at_init_are_refused(tmp_path, table_option):
    spec_path = init_with_one_absent_file(tmp_path, table_option)
    assert "MRN" not in spec_path.read_text()
    (tmp_path / "h5/MRN3.h5").unlink()
    status, message = cli(Capsule(tmp_path / "study"), "check")
    assert status == 1 and "`max_absent` is 1" in message and "mrn3" in message.lower()
    replace_in(spec_path, "max_absent: 1", "max_absent: 2")
    assert len(read_study_listing(tmp_path).included) == 8


def test_file_that_arrives_later_is_included(tmp_path):
    init_with_one_absent_file(tmp_path, "--table")
    create_files(tmp_path / "h5", ["MRN9.h5"])
    assert len(read_study_listing(tmp_path).included) == 10


def test_skip_absent_without_a_limit_runs_and_prints_the_count(tmp_path, capfd):
    spec_path = init_with_one_absent_file(tmp_path, "--table")
    replace_in(spec_path, "  max_absent: 1\n", "")
    (tmp_path / "h5/MRN3.h5").unlink()
    build(Capsule(tmp_path / "study"), until="download")
    assert "left out: 2 with no file in the folder" in "".join(capfd.readouterr())
