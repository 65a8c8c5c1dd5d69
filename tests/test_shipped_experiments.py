"""The shipped specs on real images, against the shipped reports."""

import json
import shutil

import pandas as pd
import pytest

from histodap.storage.capsule import Capsule
from support import capsules
from support.capsules import ROOT, cli

pytestmark = pytest.mark.slow


def read_checks(capsule, experiment):
    checks = pd.read_csv(capsule.report(experiment) / "tables/checks.csv", index_col=0)
    return checks.iloc[:, 0]


def test_the_shipped_reports_verify():
    status, output = cli(Capsule(ROOT), "verify")
    assert status == 0, output


def test_real_images_show_the_known_faults(tmp_path, real_data):
    shutil.copytree(ROOT / "specs", tmp_path / "specs")
    names = ["kather", "kather-paper", "colon-transfer"]
    reduced = {"heads": ["svm"], "umap": False}
    experiments = {f"svm-{name}": reduced | {"extends": name} for name in names}
    capsule = capsules.make(tmp_path, {}, experiments)
    assert cli(capsule, "link", "kather", real_data / "kather2016")[0] == 0
    assert cli(capsule, "link", "lc25000-colon", real_data / "lc25000-colon")[0] == 0
    capsules.shell(tmp_path, "histodap", "run")

    assert read_checks(capsule, "svm-kather")["random_labels"] == "pass"
    assert read_checks(capsule, "svm-kather-paper")["random_labels"] == "fail"
    assert set(capsules.results(capsule, "svm-colon-transfer").agreement) == {"disagrees"}
    stages = json.loads((capsule.report("svm-kather") / "environment.json").read_text())["stages"]
    [encoding] = (stage for name, stage in stages.items() if name.startswith("features"))
    assert encoding["gpu"] or "OpenVINO" in encoding["kernels"]
    shipped = capsules.results(Capsule(ROOT), "kather-paper").set_index("head")
    actual = capsules.results(capsule, "svm-kather-paper").set_index("head")
    assert actual.mcc_internal["svm"] == pytest.approx(shipped.mcc_internal["svm"], abs=0.01)
