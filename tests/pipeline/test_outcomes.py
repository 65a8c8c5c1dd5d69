"""Survival and regression from `init` to `audit`."""

import json

import numpy as np
import pandas as pd
import pytest

import histodap
from histodap.storage.capsule import Capsule
from support import capsules, images
from support.capsules import cli


def write_cohort(folder, count, seed):
    rng, rows = np.random.default_rng(seed), []
    for at in range(count):
        centre = rng.normal(size=20)
        images.write_features(folder / f"{seed}-{at}.h5", centre + 0.3 * rng.normal(size=(4, 20)))
        time, end = 30 * rng.exponential(np.exp(-1.5 * centre[0])), rng.exponential(60)
        status = "Dead" if time < end else "Alive"
        rows.append(
            (
                f"{seed}-{at}.h5",
                f"P{seed}-{at}",
                round(min(time, end), 1),
                status,
                int(time >= end),
                round(centre[0] - 0.5, 3),
                rng.integers(40, 80),
                "AB"[at % 2],
            )
        )
    table = pd.DataFrame(
        rows, columns=["path", "donor", "months", "status", "censorship", "score", "age", "site"]
    )
    table.to_csv(folder / f"{seed}.csv", index=False)
    return table


def init(folder, *options):
    return cli(Capsule(folder), "init", "study", "--table", "0.csv", *options)


@pytest.mark.parametrize(
    ("options", "metric", "column"),
    [
        (["--time", "months", "--event", "status=Dead"], "cindex", "risk"),
        (["--task", "regression", "--label", "score"], "pearson", "value"),
    ],
)
def test_a_whole_study(tmp_path, options, metric, column):
    write_cohort(tmp_path, 60, 0)
    write_cohort(tmp_path, 40, 1)
    assert (
        init(tmp_path, *options, "--external", "1.csv", "--baseline", "age", "--repeats", "1")[0]
        == 0
    )
    capsule = Capsule(tmp_path / "study")
    with (capsule.specs("experiments") / "main.yaml").open("a") as spec:
        spec.write("umap: false\n")
    assert cli(capsule, "check")[0] == 0
    row = capsules.results(capsules.build(capsule)).iloc[0]
    assert row[f"{metric}_external_low"] > 0.55 and row.agreement != "disagrees"
    assert "The image adds to age" in (capsule.report("main") / "report.html").read_text()
    assert cli(capsule, "verify")[0] == 0
    traced = json.loads(
        cli(capsule, "lineage", f"main/results/{row['head']}/{metric}_external", "--json")[1]
    )
    assert traced["value"] == row[f"{metric}_external"]

    stored = pd.read_csv(capsule.report("main") / "predictions.csv").set_index("donor")
    assert cli(capsule, "predict", "main", tmp_path / "1-3.h5", "-o", tmp_path / "p.csv")[0] == 0
    assert pd.read_csv(tmp_path / "p.csv")[column][0] == pytest.approx(
        stored[column]["P1-3"], abs=1e-5
    )
    assert cli(capsule, "heatmap", "main", tmp_path / "1-3.h5", "-o", tmp_path / "maps")[0] == 0
    assert f"evidence for {column}" in (tmp_path / "maps/1-3.geojson").read_text()

    assert cli(capsule, "audit", "reports/main/predictions.csv", "-o", tmp_path / "audit")[0] == 0
    audited = (
        pd.read_csv(tmp_path / "audit/results.csv").query("quoted and metric == @metric").iloc[0]
    )
    expected = [row[f"{metric}_external{end}"] for end in ("", "_low", "_high")]
    assert audited[["value", "low", "high"]].tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--time", "months"], "neither is guessed"),
        (
            ["--time", "months", "--event", "status", "--censored", "censorship"],
            "neither is guessed",
        ),
        (["--time", "months", "--event", "censorship"], "would invert the study"),
        (["--time", "months", "--event", "status"], "'Alive', 'Dead'; say which means an event"),
        (["--time", "status", "--censored", "censorship"], "must be numbers"),
        (["--task", "survival", "--label", "score"], "survival needs --time"),
        (["--label", "score"], "regression or classification, with `--task`"),
        (["--label", "status", "--task", "regression"], "0.csv row"),
        (
            ["--label", "score", "--task", "regression", "--heads", "svm"],
            "choose from: abmil, ridge",
        ),
    ],
)
def test_init_does_not_guess(tmp_path, options, message):
    write_cohort(tmp_path, 20, 0)
    status, output = init(tmp_path, *options)
    assert status == 1 and message in output and not (tmp_path / "study").exists()


def test_events_are_printed_and_bad_times_are_counted(tmp_path):
    table = write_cohort(tmp_path, 20, 0).astype({"months": object})
    table.loc[:2, "months"] = ["NA", -3, ""]
    table.to_csv(tmp_path / "0.csv", index=False)
    output = init(tmp_path, "--time", "months", "--censored", "censorship")[1]
    assert f"events: {(table.status[3:] == 'Dead').sum()} of 17 patients" in output
    assert "2 with no time" in output and "1 with a negative time" in output


def test_kidney_on_its_published_folds(tmp_path, real_data):
    tcga = real_data / "tcga"
    sources = [
        "--table",
        tcga / "kidney.csv",
        "--files",
        tcga / "bags/kidney",
        "--splits",
        tcga / "splits/kidney",
    ]
    outcome = ["--time", "survival_months", "--censored", "censorship", "--baseline", "age"]
    assert cli(Capsule(tmp_path), "init", "study", *sources, *outcome)[0] == 0
    capsule = Capsule(tmp_path / "study")
    with (capsule.specs("experiments") / "main.yaml").open("a") as spec:
        spec.write("umap: false\ncontrols: false\n")
    study = histodap.load(capsules.build(capsule).root, "main")
    assert study.table.cindex_internal[0] >= 0.65
    assert study.tables["baseline"].cindex["cross validation", "covariates"] == pytest.approx(
        0.63, abs=0.01
    )
