"""Auditing other studies: known values of real ones, and planted faults in synthetic ones."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import matthews_corrcoef, roc_auc_score

from histodap.storage.capsule import Capsule
from support import capsules, images
from support.capsules import QUICK, cli, shell, table_source


def audit(folder, *arguments):
    status, output = cli(Capsule(folder), "audit", *arguments, "-o", "out")
    if not (folder / "out").exists():
        return status, output, None
    checks = pd.read_csv(folder / "out/checks.csv", index_col="name")
    return status, checks, pd.read_csv(folder / "out/results.csv")


def value(results, metric, unit, convention):
    return results.set_index(["metric", "unit", "convention"]).value[metric, unit, convention]


def test_lung_folds_share_patients_and_kidney_folds_do_not(tmp_path, real_data):
    status, checks, _ = audit(tmp_path, "--splits", real_data / "tcga/splits/lung")
    folds = pd.read_csv(tmp_path / "out/folds.csv")
    assert (
        status == 1
        and checks.verdict.shared_donors == "fail"
        and checks.verdict.test_overlap == "notice"
    )
    assert (len(folds), folds.shared.min(), folds.shared.max()) == (10, 4, 12)
    for fold, names in enumerate(folds.shared_ids):
        split = pd.read_csv(real_data / f"tcga/splits/lung/splits_{fold}.csv")
        assert set(names.split()) == set(split.train.str[:12]) & set(split.test.dropna().str[:12])
    assert (
        "TCGA-33-4533" in folds.shared_ids[0]
        and "TCGA-33-4533" in (tmp_path / "out/report.html").read_text()
    )
    status, checks, _ = audit(tmp_path, "--splits", real_data / "tcga/splits/kidney")
    assert status == 0 and checks.verdict.shared_donors == checks.verdict.test_overlap == "pass"


def test_clams_aurocs_and_claims(tmp_path, real_data):
    folder = real_data / "predictions"
    _, checks, results = audit(
        tmp_path, folder / "clam-lung", "--claim", "AUC=92.6%", "--claim", "auroc=0.976"
    )
    assert value(results, "auroc", "slide", "mean over folds") == pytest.approx(0.9263, abs=5e-5)
    assert checks.verdict[:2].tolist() == ["reproduced", "differs"]
    assert "per slide, mean over folds" in checks.sentence.iloc[0]
    files = sorted((folder / "clam-lung-nlst").glob("*.csv"))
    status, checks, results = audit(
        tmp_path, *files, "--table", folder / "nlst-slides.csv", "--claim", "auroc=0.7279"
    )
    assert status == 0 and "346 slides are of 127 patients" in checks.sentence.patients
    assert checks.verdict.shared_donors == "not checked"


def test_two_survival_models_and_their_difference(tmp_path, real_data):
    files = [real_data / f"predictions/bladder-{name}.csv" for name in ("mcat", "amil")]
    assert "--censored" in audit(tmp_path, *files)[1]
    status, _, results = audit(
        tmp_path, *files, "--time", "survival_months", "--censored", "censorship"
    )
    for convention, expected in (
        ("mean over folds", [0.6243, 0.5362]),
        ("pooled", [0.6182, 0.5215]),
    ):
        assert results.value[results.convention == convention].tolist() == pytest.approx(
            expected, abs=5e-5
        )
    gap = pd.read_csv(tmp_path / "out/pairs.csv").set_index("convention").loc["mean over folds"]
    assert (
        status == 0
        and gap.value == pytest.approx(0.0881, abs=1e-4)
        and gap.low < gap.value < gap.high
    )


@pytest.fixture
def study():
    rng, patients = np.random.default_rng(0), np.repeat(np.arange(60), 2)
    scores = 1 / (1 + np.exp(-(patients % 2 * 2 - 1 + rng.normal(size=120))))
    return pd.DataFrame(
        {
            "slide": [f"S{at}" for at in range(120)],
            "patient": [f"P{at}" for at in patients],
            "truth": patients % 2,
            "score": scores,
            "fold": patients % 3,
        }
    )


def test_scores_are_scikit_learns_and_torch_stays_out(tmp_path, study):
    study.to_csv(tmp_path / "p.csv", index=False, sep=";", decimal=",")
    output = shell(
        tmp_path, "python", "-X", "importtime", "-m", "histodap", "audit", "p.csv", "-o", "out"
    )
    assert " torch\n" not in output and " pandas\n" in output
    results, means = (
        pd.read_csv(tmp_path / "out/results.csv"),
        study.groupby("patient")[["truth", "score"]].mean(),
    )
    by_fold = [roc_auc_score(own.truth, own.score) for _, own in study.groupby("fold")]
    assert value(results, "auroc", "slide", "mean over folds") == pytest.approx(
        np.mean(by_fold), abs=1e-6
    )
    assert value(results, "auroc", "donor", "pooled") == pytest.approx(
        roc_auc_score(means.truth, means.score), abs=1e-6
    )
    assert value(results, "mcc", "donor", "pooled") == pytest.approx(
        matthews_corrcoef(means.truth, means.score > 0.5), abs=1e-6
    )


def test_copies_of_a_row_do_not_narrow_the_interval(tmp_path, study):
    widths = []
    for copies in (1, 20):
        tiles = pd.concat([study] * copies, ignore_index=True).rename_axis("tile").reset_index()
        tiles.to_csv(tmp_path / "p.csv", index=False)
        row = audit(tmp_path, "p.csv")[2].query("unit == 'tile' and metric == 'auroc'").iloc[0]
        widths.append(row.high - row.low)
    assert widths[1] == pytest.approx(widths[0], rel=0.01)


def test_stamps_folders_of_folds(tmp_path, study):
    patients = study.drop_duplicates("patient")
    for fold, own in patients.groupby("fold"):
        names = np.array(["MSS", "<b>MSI"])
        columns = {
            "PATIENT": own.patient,
            "isMSIH": names[own.truth],
            "pred": names[(own.score > 0.7) * 1],
        }
        columns |= {"isMSIH_<b>MSI": own.score, "isMSIH_MSS": 1 - own.score, "loss": 0.1}
        (tmp_path / f"cv/split-{fold}").mkdir(parents=True)
        pd.DataFrame(columns).to_csv(tmp_path / f"cv/split-{fold}/patient-preds.csv", index=False)
    status, checks, results = audit(tmp_path, "cv")
    assert status == 0 and checks.verdict.shared_donors == "pass" and results.model.nunique() == 1
    assert value(results, "mcc", "donor", "pooled") == pytest.approx(
        matthews_corrcoef(patients.truth, patients.score > 0.7), abs=1e-6
    )
    assert "<b>" not in (tmp_path / "out/report.html").read_text()


def test_a_planted_leak_is_named_and_scored_apart(tmp_path, study):
    study.loc[:39:2, "fold"] = (study.fold[:40:2] + 1) % 3
    study.loc[:39, "score"] = study.truth[:40].astype(float)
    study.to_csv(tmp_path / "p.csv", index=False)
    study[["slide", "fold"]].to_csv(tmp_path / "folds.csv", index=False)
    for splits in ([], ["--splits", "folds.csv"]):
        status, checks, _ = audit(tmp_path, "p.csv", *splits)
        leaked = pd.read_csv(tmp_path / "out/leaked.csv")
        assert status == 1 and "P0" in checks.sentence.shared_donors
        assert leaked["count"].tolist() == [20, 40] and leaked.auroc[0] == 1 > leaked.auroc[1]
    study.assign(fold=study.fold.mask(study.index == 100, 0)).to_csv(
        tmp_path / "p.csv", index=False
    )
    assert (
        "1 of 120 predictions"
        in audit(tmp_path, "p.csv", "--splits", "folds.csv")[1].sentence.predicted_in_training
    )


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t.assign(score=t.score.mask(t.index == 5)), [], "p.csv:7: the score is ''"),
        (lambda t: t.drop(columns="truth"), [], "--label COLUMN"),
        (lambda t: t.assign(truth=np.array(["a", "b"])[t.truth]), [], "--positive"),
        (lambda t: t.assign(truth=t.score), [], "--task"),
        (lambda t: t, ["--donor", "mrn"], "no file has that column"),
        (lambda t: t, ["--claim", "aurco=0.9"], "did you mean 'auroc'"),
    ],
)
def test_bad_input_is_named(tmp_path, study, change, options, message):
    change(study).to_csv(tmp_path / "p.csv", index=False)
    status, output, _ = audit(tmp_path, "p.csv", *options)
    assert status == 1 and message in output


@pytest.mark.parametrize("unit", ["donor", "tile"])
def test_a_runs_predictions_give_its_external_numbers(tmp_path, unit):
    datasets = {
        name: table_source(images.feature_table(tmp_path / name, seed=seed))
        for seed, name in enumerate("ab")
    }
    experiment = QUICK | {"dataset": "a", "external": "b", "unit": unit, "controls": False}
    capsule = capsules.build(capsules.make(tmp_path / "c", datasets, {"main": experiment}))
    status, _, results = audit(tmp_path, capsule.report("main") / "predictions.csv")
    rows = results.query("partition == 'b' and unit == @unit").set_index("metric")
    run = capsules.results(capsule).iloc[0]
    assert status == 0 and len(rows) >= 7
    for metric, row in rows.iterrows():
        expected = [run[f"{metric}_external{end}"] for end in ("", "_low", "_high")]
        assert [row.value, row.low, row.high] == pytest.approx(expected, abs=1e-5)
    assert (
        "holds other results"
        in cli(capsule, "audit", "reports/main/predictions.csv", "-o", "reports/main")[1]
    )
