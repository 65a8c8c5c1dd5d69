"""Tables and folders as users bring them give the right cohort, or a refusal that says why."""

import errno
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from histodap import HistodapError
from histodap.storage.capsule import Capsule
from support import capsules, dicom, images
from support.capsules import QUICK, cli, table_source

pytestmark = pytest.mark.usefixtures("empty_figures")

DONORS, SLIDES = 12, 3
LEVELS = {
    1: ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"],
    2: ["DERIVED", "PRIMARY", "VOLUME", "RESAMPLED"],
}


def bags(folder, name="h5/p{donor}-{slide}.h5"):
    """A row per slide, with features that know the patient and nothing else."""
    rng, rows = np.random.default_rng(0), []
    for donor in range(DONORS):
        own = rng.normal(size=24)
        for slide in range(SLIDES):
            path = name.format(donor=donor, slide=slide)
            images.write_features(folder / path, own + 0.3 * rng.normal(size=(2, 24)))
            rows.append({"path": path, "label": "ab"[donor % 2], "who": donor, "nth": slide})
    return pd.DataFrame(rows)


def init(folder, table, *options):
    if isinstance(table, pd.DataFrame):
        table.to_csv(folder / "t.csv", index=False)
        table = "t.csv"
    quick = ["--heads", "logistic", "--repeats", "1"]
    return cli(Capsule(folder), "init", "c", "--table", table, *quick, *options)


def checked(folder, table, *options):
    status, output = init(folder, table, *options)
    assert status == 0, output
    status, output = cli(Capsule(folder / "c"), "check")
    assert status == 0, output
    return output


def finished(folder):
    capsule = Capsule(folder / "c")
    spec = capsule.specs("experiments") / "main.yaml"
    spec.write_text(spec.read_text() + "umap: false\nfractions: [1]\nunit: tile\n")
    return capsules.build(capsule)


def verdicts(capsule):
    return pd.read_csv(capsule.report("main") / "tables/checks.csv", index_col="name").verdict


@pytest.mark.parametrize(
    "name", ["TCGA-ZZ-90{donor:02}-01Z-00-DX{slide}.h5", "GTEX-1A{donor:02}-0{slide}26.h5"]
)
def test_barcodes_in_file_names_give_the_donor(tmp_path, name):
    output = checked(tmp_path, bags(tmp_path, name)[["path", "label", "nth"]])
    assert "cross validation: 12 donors" in output and "ignored: 'nth'" in output


def test_barcodes_under_any_heading_give_the_donor(tmp_path):
    table = bags(tmp_path)
    table["bcr_patient_barcode"] = [f"TCGA-ZZ-90{who:02}" for who in table.pop("who")]
    output = checked(tmp_path, table)
    assert "donor: column 'bcr_patient_barcode'" in output and "12 donors" in output


def test_a_table_with_unused_columns_must_name_its_donor(tmp_path):
    table = bags(tmp_path).rename(columns={"who": "mrn", "label": "MSI", "nth": "lab"})
    assert "--label COLUMN" in init(tmp_path, table)[1]
    status, message = init(tmp_path, table, "--label", "msi")
    assert status == 1 and "unused: 'mrn', 'lab'" in message and "--donor COLUMN" in message
    status, output = init(tmp_path, table, "--label", "msi", "--donor", "mrn", "--site", "lab")
    assert status == 0 and "label: column 'MSI'\n  donor: column 'mrn'\n  site: column" in output
    assert "12 donors" in cli(Capsule(tmp_path / "c"), "check")[1]


def test_donor_none_makes_each_slide_a_patient_unless_barcodes_deny_it(tmp_path):
    table = bags(tmp_path, "TCGA-ZZ-90{donor:02}-01Z-00-DX{slide}.h5")
    assert "12 donors" in checked(tmp_path, table, "--donor", "none")
    table = bags(tmp_path / "b")
    assert "cross validation: 36 donors" in checked(tmp_path / "b", table, "--donor", "none")


def test_the_headline_says_when_patients_are_unknown(tmp_path):
    checked(tmp_path, bags(tmp_path)[["path", "label"]])
    page = (finished(tmp_path).report("main") / "report.html").read_text()
    headline = page[page.index('id="verdict"') : page.index("</section>")]
    assert "Patients are unknown" in headline and "No check failed" not in headline


@pytest.mark.parametrize(
    ("donor", "message"),
    [
        ("patient_{who}_node_{nth}.tif", "slide or file names"),
        ("patient_{who}_node_{nth}", "slide or file names"),
        ("{label}", "5 folds need 5 donors"),
    ],
)
def test_a_recognised_heading_that_holds_no_patients(tmp_path, donor, message):
    table = bags(tmp_path)
    table["case"] = [donor.format(**row) for row in table.to_dict("records")]
    status, output = init(tmp_path, table)
    if status == 0:
        status, output = cli(Capsule(tmp_path / "c"), "check")
    assert status == 1 and message in output
    assert "Column 'case' was taken for the donor; name another with `init --donor" in output


def side(table, fold):
    return np.where(table.nth == fold, "test", "train")


LAYOUTS = {
    "a column per fold": lambda t: {f"fold_{k}": side(t, k) for k in range(3)},
    "flags": lambda t: {name: t.nth == k for k, name in enumerate(("train", "val", "test"))},
    "another heading": lambda t: {"Partition": side(t, 0)},
    "kfold": lambda t: {"kfold": t.nth},
    "sides under fold": lambda t: {"fold": side(t, 0)},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_published_split_is_used_and_audited(tmp_path, layout):
    table = bags(tmp_path).rename(columns={"who": "case_id"})
    checked(tmp_path, table.assign(**LAYOUTS[layout](table)))
    capsule = finished(tmp_path)
    assert verdicts(capsule).shared_donors == "fail"
    parts = pd.read_csv(capsule.report("main") / "tables/cohort.csv").groupby("part").slides.sum()
    assert parts.tolist() == ([36] if layout in ("a column per fold", "kfold") else [24, 12])


def test_a_split_that_cannot_be_used_is_refused_by_name(tmp_path):
    table = bags(tmp_path).rename(columns={"who": "patient"})
    table = table.assign(split_a=np.arange(len(table)) % 3, run_b=side(table, 0))
    status, message = init(tmp_path, table)
    assert status == 1 and "'split_a', 'run_b' may hold a split" in message
    assert "split: as given" in checked(tmp_path, table, "--splits", "run_b")
    table = bags(tmp_path / "b").assign(patient=table.patient, run=table.run_b)
    assert "split: by donor" in checked(tmp_path / "b", table, "--splits", "none")


def test_a_split_column_does_not_excuse_a_table_without_ids(tmp_path):
    table = pd.read_csv(images.tile_table(tmp_path, 6))[["path", "label"]]
    assert init(tmp_path, table.assign(split=["train", "train", "test"] * 6))[0] == 0
    assert "neither a donor nor a slide" in cli(Capsule(tmp_path / "c"), "check")[1]


def test_placeholders_are_left_out_and_counted(tmp_path):
    table = bags(tmp_path).rename(columns={"who": "patient"}).astype(str)
    table.loc[:3, "label"] = ["[Not Available]", "#N/A", "", "Unknown"]
    table.loc[4:5, "patient"] = "#N/A"
    assert "left out: 2 with no donor ('#N/A')" in checked(tmp_path, table)
    capsule = finished(tmp_path)
    cohort = pd.read_csv(capsule.report("main") / "tables/cohort.csv")
    assert set(cohort.label) == {"a", "b"} and cohort.slides.sum() == 30
    assert (
        "6 listed files that were left out" in (capsule.report("main") / "report.html").read_text()
    )
    assert cli(capsule, "verify")[0] == 0


@pytest.mark.parametrize(("option", "expected"), [("--missing", 33), ("--not-missing", 36)])
def test_a_word_that_could_be_a_class_is_refused_until_settled(tmp_path, option, expected):
    table = bags(tmp_path).rename(columns={"who": "patient"})
    table.loc[table.patient == 0, "label"] = "NA"
    assert "'NA' could be a label or a missing value" in init(tmp_path, table)[1]
    total = checked(tmp_path, table, option, "NA").split("(all)")[1].split()
    assert int(total[1]) == expected


@pytest.mark.parametrize("layout", ["{side}/{label}", "{label}/{side}"])
def test_split_folders_are_no_classes(tmp_path, layout):
    for at in range(14):
        folder = layout.format(side="test" if at < 4 else "Train", label="ab"[at % 2])
        images.write_features(tmp_path / "set" / folder / f"{at}.h5", np.ones((2, 4)))
    (tmp_path / "set/notes.txt").touch()
    output = checked(tmp_path, "set")
    assert "given test: 4 slides" in output and "ignored: 1 other files" in output
    assert [line.split()[0] for line in output.splitlines() if line.endswith(" 7")] == ["a", "b"]


@pytest.mark.parametrize("suffix", [".dcm", ""])
def test_each_dicom_series_of_a_folder_is_one_slide(tmp_path, suffix):
    rows = []
    for at in range(6):
        folder, pixels = tmp_path / "set" / "ab"[at % 2], images.texture(240, 240, seed=at)
        folder.mkdir(parents=True, exist_ok=True)
        for step, kind in LEVELS.items():
            level = Image.fromarray(pixels).reduce(step)
            content = dicom.level_file(level, f"1.2.{at}", 0.5 * step, kind)
            (folder / f"s{at}_{step}{suffix}").write_bytes(content)
            rows.append((f"set/{folder.name}/s{at}_{step}{suffix}", folder.name, at))
    folders = {"source": {"kind": "folders", "path": "../set"}}
    table = table_source(images.write_table(tmp_path / "t.csv", rows))
    for name, dataset in (("folders", folders), ("table", table)):
        experiment = QUICK | {"dataset": "main", "encoder": "resnet18.a1_in1k"}
        datasets = {"main": dataset | {"tiles": {"size": 64}}}
        capsule = capsules.make(tmp_path / name, datasets, {"main": experiment})
        files = pd.read_parquet(capsules.build(capsule, "tiles").tiles("main") / "files.parquet")
        assert len(files) == 6 and (files.tiles > 0).all()
        assert files.parts.str.count(":").tolist() == [len(LEVELS)] * 6


HOLD_A_LOCK = "import h5py, sys; f = h5py.File(sys.argv[1], 'r+'); print(flush=True); input()"


def test_a_locked_file_stops_the_run_and_is_read_once_it_is_free(tmp_path):
    table = images.feature_table(tmp_path, 8)
    dataset = table_source(table, skip_unusable=True)
    capsule = capsules.make(
        tmp_path / "c", {"main": dataset}, {"main": QUICK | {"dataset": "main"}}
    )
    command = [sys.executable, "-c", HOLD_A_LOCK, tmp_path / "f3.h5"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(HistodapError, match=r"f3\.h5 cannot be read now"):
            capsules.build(capsule, "features")
        holder.communicate(b"\n")
    capsules.build(capsule, "features")
    assert (pd.read_csv(next(capsule.features("main").glob("*/cohort.csv"))).tiles == 4).all()


def test_a_tile_that_failed_once_is_tried_again(tmp_path, monkeypatch, tiny_encoder):
    def failing(*_):
        raise OSError(errno.EIO, "Input/output error")

    dataset = table_source(images.tile_table(tmp_path, 8, 1))
    experiment = QUICK | {"dataset": "main", "encoder": tiny_encoder}
    capsule = capsules.build(
        capsules.make(tmp_path / "c", {"main": dataset}, {"main": experiment}), "download"
    )
    with monkeypatch.context() as patch, pytest.raises(HistodapError, match="8 of 8"):
        patch.setattr("PIL.Image.open", failing)
        capsules.run_stage(capsule, "tiles-main")
    capsules.run_stage(capsule, "tiles-main")
    assert pd.read_csv(capsule.tiles("main") / "cohort.csv").tiles.sum() == 8


def test_init_writes_no_home_folder_into_a_spec(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "people/someone"))
    table = images.feature_table(tmp_path / "people/someone/cohort", 8)
    assert "8 donors" in checked(tmp_path, table)
    capsule = finished(tmp_path)
    capsules.shell(capsule.root, "git", "add", ".")
    assert not capsules.shell(capsule.root, "git", "grep", "--cached", "someone", ok=False)
