"""The tutorials' commands are run as written, on synthetic data."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest

from support import images
from support.capsules import ROOT, shell
from support.cohorts import cohort


def blocks(page, language):
    return "".join(
        re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    )


def follow(page, folder):
    return shell(folder, "bash", "-euc", blocks(page, "sh"))


@pytest.mark.slow
def test_two_encoders_and_a_second_hospital(tmp_path):
    for hospital, count in (("ours", 6), ("theirs", 4)):
        rows = [
            (f"s{at}.tiff", ("benign", "tumour")[at % 2], f"{hospital}{at}") for at in range(count)
        ]
        for at, (name, *_) in enumerate(rows):
            pixels = images.texture(512, 512, images.colour_of(at % 2, at), [count, at])
            images.write_slide(tmp_path / hospital / name, pixels)
        images.write_table(tmp_path / hospital / "slides.csv", rows, "path,label,patient")
    pd.read_csv(tmp_path / "ours/slides.csv").to_excel(tmp_path / "ours/slides.xlsx", index=False)
    assert "donor_p_tumour" in follow("tutorial-cohort.md", tmp_path)
    assert "logistic of main" in (tmp_path / "study/reports/larger/report.html").read_text()
    assert not re.search(
        r"gallery|^data/|\.tiff|\.jpg", shell(tmp_path / "study", "git", "ls-files"), re.MULTILINE
    )


@pytest.mark.slow
def test_from_a_clinical_table_to_a_heatmap(tmp_path):
    labels = ["MSI-H", "MSS", "MSI-H", "MSI-L"]
    rows = [
        (f"scans/s{at}.tiff", f"P{at}", labels[at % 4], 50 + at, "fm"[at < 5]) for at in range(10)
    ]
    for at, (name, *_) in enumerate(rows):
        images.write_slide(
            tmp_path / name, images.texture(512, 512, images.colour_of(at % 2, at), at)
        )
    images.write_table(tmp_path / "clinical.csv", rows, "path,patient,MSI,age,sex")
    assert "donor_p_MSI-H" in follow("tutorial-patients.md", tmp_path)
    assert "attention" in (tmp_path / "msi/heatmaps/s0.geojson").read_text()
    assert "heatmaps" not in shell(tmp_path / "msi", "git", "status", "--short")


@pytest.mark.slow
def test_a_published_split_that_leaked(tmp_path, capsys):
    features, labels, patients = cohort(20, tiles=4, width=60, signal=0, identity=2)
    folds = np.arange(80) % 4
    files = [
        images.write_features(tmp_path / f"{at}.h5", np.stack([row] * 2)).name
        for at, row in enumerate(features)
    ]
    images.write_table(
        tmp_path / "features.csv",
        zip(files, labels, patients, folds, strict=True),
        "path,label,patient,fold",
    )
    output = follow("tutorial-leakage.md", tmp_path)
    assert "20 patients are in both training and test" in output and "It leaks." in output
    assert "shared_donors,fail" in output and "random_labels,fail" in output
    assert pd.read_csv(tmp_path / "study/reports/main/tables/leakage.csv").gap[0] > 0.5
    exec(
        blocks("tutorial-leakage.md", "python"),
        {"X": features, "y": labels, "patients": patients, "folds": folds},
    )
    assert "'random_labels': 'fail'" in capsys.readouterr().out


@pytest.mark.slow
def test_a_reviewer_with_only_a_clone(tmp_path):
    for folder in ("specs", "reports"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "params.yaml", tmp_path)
    output = follow("tutorial-review.md", tmp_path)
    assert output.count("\nVerified:") == 2 and "reproduced, claim mcc" in output
    assert "not checked" in output and "zenodo.org" in output


def test_every_relative_link_has_a_target():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
