"""What git stages and what a crate holds, for a synthetic cohort with private identifiers."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import histodap
from histodap.pipeline.stages import run_stage
from histodap.report.pseudonyms import Pseudonyms
from histodap.storage.capsule import Capsule
from support import capsules, images
from support.capsules import cli, replace_in

IDENTIFIER = re.compile(r"MRN\d+|biopsy\d+|unrelated\d+|EXT\d+")
LEFT_OUT_AGE = "117"
OPTIONS = "umap: false\nfolds: 3\ncontrols: false\n"


def write_cohort(directory, donors, prefix, rng, sites="AB"):
    """The last patient has no label, and the directory has a file of another study."""
    (directory / prefix).mkdir()
    rows = []
    for index, donor in enumerate(donors):
        is_left_out = index == len(donors) - 1
        label = "unknown" if is_left_out else "ab"[index % 2]
        age = LEFT_OUT_AGE if is_left_out else 40 + index
        for slide in range(1 + (index % 5 == 0)):
            name = f"{prefix}{rng.integers(10**6)}{slide}"
            features = rng.normal(size=(3, 8)) + 0.8 * (label == "a")
            images.write_features(directory / prefix / f"{name}.h5", features)
            rows.append((name, label, donor, age, sites[index // 2 % len(sites)]))
    images.write_features(directory / prefix / "unrelated1.h5", rng.normal(size=(3, 8)))
    return images.write_table(directory / f"{prefix}.csv", rows, "slide,label,patient,age,site")


def create_capsule(directory, donors, external_donors):
    """The inputs lie inside the capsule, where `git add .` would find them."""
    rng = np.random.default_rng(0)
    directory.mkdir()
    arguments = ["--table", write_cohort(directory, donors, "biopsy", rng)]
    arguments += ["--external", write_cohort(directory, external_donors, "EXT", rng)]
    arguments += ["--files", directory / "biopsy", "--external-files", directory / "EXT"]
    capsule = Capsule(directory)
    status, output = cli(capsule, "init", ".", *arguments, "--baseline", "age", "--repeats", "2")
    assert status == 0, output
    with (capsule.specs("experiments") / "main.yaml").open("a") as file:
        file.write(OPTIONS)
    return capsules.build(capsule)


def set_identifiers(capsule, value):
    for path in capsule.specs("datasets").iterdir():
        path.write_text(f"{path.read_text()}identifiers: {value}\n")


def read_as_text(path):
    if path.suffix == ".parquet":
        return pd.read_parquet(path).to_csv()
    return path.read_text()


def list_staged_files(capsule):
    capsules.shell(capsule.root, "git", "add", ".")
    return [capsule.root / name for name in capsules.shell(capsule.root, "git", "ls-files").split()]


def find_identifiers(paths):
    matches = {path.name: IDENTIFIER.search(f"{path} {read_as_text(path)}") for path in paths}
    return {name: match[0] for name, match in matches.items() if match}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """One patient is in both cohorts, so a failed check has to name somebody."""
    donors = [f"MRN{number}" for number in np.random.default_rng(1).permutation(9000)[:50] + 7]
    return create_capsule(tmp_path_factory.mktemp("private") / "study", donors[:36], donors[34:])


@pytest.fixture
def capsule(original, tmp_path):
    return Capsule(shutil.copytree(original.root, tmp_path / "study", symlinks=True))


@pytest.fixture
def clone(capsule, tmp_path):
    """The staged files, with the inputs beside them."""
    for path in [*list_staged_files(capsule), *capsule.root.glob("*.csv")]:
        target = tmp_path / "clone" / capsule.relative(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)
    for name in ("biopsy", "EXT"):
        shutil.copytree(capsule.root / name, tmp_path / "clone" / name)
    return Capsule(tmp_path / "clone")


def test_git_stages_no_identifier_and_nothing_of_a_patient_who_was_left_out(capsule):
    assert cli(capsule, "predict", "main", "EXT", "-o", "new calls.csv")[0] == 0
    staged = list_staged_files(capsule)
    assert capsule.report("main") / "record/samples.parquet" in staged
    assert find_identifiers(staged) == {}
    files = pd.read_parquet(capsule.report("main") / "record/inputs.parquet")
    assert LEFT_OUT_AGE not in "".join(files.covariates.dropna())
    assert re.search(
        "on both sides.*donor-[A-Z]{3}", read_as_text(capsule.report("main") / "tables/checks.csv")
    )


def test_a_crate_has_no_identifier_and_verifies(capsule, tmp_path):
    assert cli(capsule, "export-crate", tmp_path / "crate", "--with-images")[0] == 0
    crate = Capsule(tmp_path / "crate")
    assert find_identifiers(path for path in crate.root.rglob("*") if path.is_file()) == {}
    status, output = cli(crate, "verify")
    assert status == 0 and output.startswith("Verified"), output
    replace_in(crate.report("main") / "predictions.csv", ",a,", ",b,")
    status, output = cli(crate, "verify")
    assert status == 1 and "predictions.csv:" in output


def test_the_author_gets_real_ids(capsule):
    table = pd.read_csv(capsule.root / "biopsy.csv").query("label != 'unknown'")
    labels = dict(zip(table.patient, table.label, strict=True))
    predictions = pd.read_csv(capsule.report("main") / "predictions.csv")
    predictions = predictions[predictions.partition == "cross validation"]
    assert dict(zip(predictions.donor, predictions.label, strict=True)) == labels
    study = histodap.load(capsule.root, "main")
    assert labels.keys() <= set(study.samples.donor) == set(study.predictions.donor)
    assert len(study.features) == len(study.samples)
    status, output = cli(capsule, "lineage", table.patient[0], "--json")
    assert status == 0 and table.slide[0] in output and table.slide[1] in output
    pseudonym = re.search(
        r"donor-[A-Z]+", read_as_text(capsule.report("main") / "tables/checks.csv")
    )
    assert f"is {table.patient.iloc[-1]}" in cli(capsule, "lineage", pseudonym[0])[1]


def test_public_identifiers_give_the_same_numbers_and_going_back_untracks_them(capsule):
    def read_tables():
        paths = [capsule.report("main") / name for name in ("results.csv", "predictions.csv")]
        paths += (capsule.report("main") / "tables").iterdir()
        return {path.name: path.read_text() for path in paths if path.name != "checks.csv"}

    private_tables = read_tables()
    set_identifiers(capsule, "public")
    assert "out of date" in cli(capsule, "export-crate", "crate", "main")[1]
    capsules.build(capsule)
    assert read_tables() == private_tables
    assert "predictions.csv" in find_identifiers(list_staged_files(capsule))
    for path in capsule.specs("datasets").iterdir():
        replace_in(path, "identifiers: public", "")
    capsules.build(capsule)
    assert find_identifiers(list_staged_files(capsule)) == {}


@pytest.mark.parametrize("has_key", [True, False])
@pytest.mark.parametrize(
    ("column", "value"), [("label", "b"), ("patient", None), ("age", 99), ("site", "C")]
)
def test_a_changed_table_is_found_with_and_without_the_key(request, has_key, column, value):
    capsule = request.getfixturevalue("capsule" if has_key else "clone")
    if column == "label":
        status, output = cli(capsule, "verify", "--details")
        assert status == 0 and re.search("reproduced +the 4. files of dataset main", output), output
    table = pd.read_csv(capsule.root / "biopsy.csv")
    # Without a value, the patient becomes one with the next of the same class.
    table.loc[3, column] = value or table.patient[5]
    table.to_csv(capsule.root / "biopsy.csv", index=False)
    assert "inputs have changed" in cli(capsule, "export-crate", "crate", "main")[1]


def test_a_patient_who_gains_a_label_outdates_the_report(capsule):
    replace_in(capsule.root / "biopsy.csv", "unknown", "a")
    assert "inputs have changed" in cli(capsule, "export-crate", "crate", "main")[1]


def test_the_key_of_another_run_is_never_used(capsule):
    path = capsule.report("main") / "pseudonyms.parquet"
    key = Pseudonyms.read(path).key
    Pseudonyms(key.assign(id=key.id.to_numpy()[::-1])).write(path)
    assert histodap.load(capsule.root, "main").samples.donor.str.startswith("donor-").all()
    status, output = cli(capsule, "verify")
    assert status == 1 and "pseudonyms.parquet" in output
    run_stage(capsule, "report-main")
    assert cli(capsule, "verify")[0] == 0


def test_cohorts_that_count_from_one_stay_apart(tmp_path):
    capsule = create_capsule(tmp_path / "study", range(1, 25), range(1, 13))
    checks = pd.read_csv(capsule.report("main") / "tables/checks.csv", index_col=0).verdict
    assert checks["shared_donors"] == checks["namesakes_external"] == "pass"
    status, output = cli(capsule, "verify")
    assert status == 0, output


@pytest.mark.parametrize(("stray_file", "expected"), [(False, "public"), (True, "pseudonyms")])
def test_barcodes_are_public_unless_another_file_is_listed(tmp_path, stray_file, expected):
    """Each site has one class, which is no fault of TCGA's codes, with or without pseudonyms."""
    rng, rows = np.random.default_rng(0), []
    for index in range(40):
        name = f"TCGA-A{index % 4}-{1000 + index}-01Z-00-DX1.h5"
        images.write_features(tmp_path / name, rng.normal(size=(2, 8)) + index % 2)
        rows.append((name, "ab"[index % 2]))
    if stray_file:
        images.write_features(tmp_path / "biopsy1.h5", rng.normal(size=(2, 8)))
        rows.append(("biopsy1.h5", "unknown"))
    dataset = capsules.table_source(images.write_table(tmp_path / "t.csv", rows, "path,label"))
    experiment = {"dataset": "main", "repeats": 1, "folds": 2, "umap": False, "controls": False}
    capsule = capsules.build(capsules.make(tmp_path / "c", {"main": dataset}, {"main": experiment}))
    provenance = json.loads((capsule.report("main") / "provenance.json").read_text())
    assert provenance["identifiers"] == expected
    assert "The site alone" not in (capsule.report("main") / "report.html").read_text()


@given(st.lists(st.text(min_size=1), min_size=1, max_size=30))
def test_pseudonyms_keep_the_order_of_any_ids_and_are_reversible(ids):
    frame = pd.DataFrame({"donor": ids}, dtype="str")
    pseudonyms = Pseudonyms.create([frame])
    hidden = pseudonyms.hide(frame)
    expected = pd.factorize(frame.donor, sort=True)[0]
    assert pd.factorize(hidden.donor, sort=True)[0].tolist() == expected.tolist()
    assert pseudonyms.restore(hidden).donor.tolist() == ids
