"""Using a result: prediction, transfer, fine-tuning, sweeps and the reader comparison."""

import io
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
import torchvision
from PIL import Image
from safetensors.numpy import load_file
from sklearn.metrics import matthews_corrcoef

from histodap import HistodapError
from histodap.features.finetune import Finetuner
from histodap.pipeline.run import prepare
from histodap.report.folder import ReportFolder
from histodap.storage.parquet import read_table
from histodap.storage.tensors import read_tensors
from support import capsules, images
from support.capsules import QUICK, ROOT, cli, table_source

pytestmark = pytest.mark.usefixtures("empty_figures")

NETWORK = {"adapter_features": 16, "fch": {"hidden": [8], "epochs": 5, "lr": 0.01}}


@pytest.fixture(scope="module")
def capsule(tmp_path_factory, tiny_encoder):
    folder = tmp_path_factory.mktemp("models")
    with h5py.File(folder / "kimia.h5", "w") as file:
        file["test_data/patches"] = [
            images.texture(50, 50, (60 + 40 * (at % 3),) * 3, at)[..., 0] for at in range(30)
        ]
        file["test_data/targets"] = np.arange(30) % 3
    datasets = {
        "main": table_source(images.tile_table(folder / "main", 12)),
        "lab": table_source(images.tile_table(folder / "lab", 6, seed=1, labels=("N", "TUMOUR"))),
        "slides": table_source(
            images.slide_table(folder / "slides", 4), tiles={"size": 64, "per_slide": 5}
        ),
        "kimia24": {
            "source": {"kind": "kimia24", "path": str(folder / "kimia.h5")},
            "content": "tiles",
        },
    }
    base = QUICK | {"dataset": "main", "encoder": tiny_encoder, "controls": False}
    lab = {"dataset": "lab", "labels": {"n": "benign", "TUMOUR": "tumour"}}
    experiments = {
        "plain": base
        | {"external": lab, "heads": ["svm", "rf", "fch", "logistic"], "rf": {"trees": 20}}
        | NETWORK,
        "adapted": base
        | {"external": lab, "adapter": "per-fold", "compare_with": "plain"}
        | NETWORK,
        "tuned": base | {"external": lab, "finetune": {"epochs": 1, "lr": 0.003}},
        "cut": base
        | {
            "dataset": "slides",
            "unit": "tile",
            "labels": {"a": "benign", "b": "tumour"},
            "folds": 2,
            "external": lab,
        },
        "kimia": base
        | {
            "dataset": "kimia24",
            "split": "tile",
            "encoder": tiny_encoder | {"adapter_from": "adapted"},
        },
    }
    return capsules.build(capsules.make(folder / "c", datasets, experiments))


def predicted(capsule, *arguments):
    status, output = cli(capsule, "predict", *arguments)
    assert status == 0, output
    return pd.read_csv(io.StringIO(output))


@pytest.mark.parametrize(
    ("name", "head"),
    [
        ("plain", "svm"),
        ("plain", "rf"),
        ("plain", "fch"),
        ("plain", "logistic"),
        ("adapted", "svm"),
        ("tuned", "svm"),
    ],
)
def test_predict_reproduces_the_stored_external_predictions(capsule, name, head):
    found = predicted(capsule, name, "../lab", "--head", head).set_index("tile").sort_index()
    stored, scores = (
        ReportFolder(capsule.report(name))
        .read_record_table(table)
        .query(f"trial == 'lab' and head == '{head}'")
        for table in ("predictions", "scores")
    )
    assert ("lab/" + found.index).tolist() == stored.tile.tolist()
    assert found.predicted.tolist() == stored.predicted.tolist()
    assert found["score tumour"].to_numpy() == pytest.approx(
        scores["score tumour"].to_numpy(), abs=1e-3
    )
    assert {path.suffix for path in (capsule.analysis(name) / "model").iterdir()} == {
        ".json",
        ".safetensors",
    }


def test_predict_cuts_a_slide_as_the_experiment_did_and_names_bad_inputs(capsule):
    found = predicted(capsule, "cut", "../slides/s1.tiff")
    assert set(found.tile) == set(
        read_table(capsule.tiles("slides") / "index.parquet").query("slide == 's1'").tile
    )
    assert set(found.file_vote) == {found.predicted.mode()[0]}
    status, message = cli(capsule, "predict", "cut", "../lab/tiles.csv", "gone.png")
    assert (
        status == 1
        and "tiles.csv: not a usable tile" in message
        and "gone.png: no such file" in message
    )


def test_transfer_applies_the_other_experiments_adapter(capsule):
    model = capsule.analysis("kimia") / "model"
    assert capsules.results(capsule, "kimia").n_features[0] in (8, 16)
    assert (model / "transferred.safetensors").read_bytes() == (
        capsule.analysis("adapted") / "model/adapter.safetensors"
    ).read_bytes()
    scores = pd.read_csv(capsule.report("kimia") / "tables/external.csv").iloc[0]
    assert scores.acc > 0.8 and scores.acc_times_balanced == pytest.approx(
        scores.acc * scores.balanced_acc, abs=1e-5
    )
    assert "Patch-to-scan" in (capsule.report("kimia") / "report.html").read_text()


def test_an_adapter_that_has_seen_the_dataset_is_refused(capsule, tiny_encoder):
    capsules.write_spec(
        capsule,
        "experiments",
        "leaky",
        {"dataset": "main", "encoder": tiny_encoder | {"adapter_from": "adapted"}},
    )
    with pytest.raises(HistodapError, match="has seen the labels of 'main'"):
        prepare(capsule, ["leaky"])


def test_fine_tuning_runs_in_each_fold_on_its_training_tiles_alone(
    capsule, tiny_encoder, monkeypatch
):
    seen, train = [], Finetuner._train
    monkeypatch.setattr(
        Finetuner, "_train", lambda *args: seen.append(frozenset(args[3].tolist())) or train(*args)
    )
    shutil.rmtree(capsule.scratch / "folds/tuned")
    capsules.run_stage(capsule, "dap-tuned")
    folds = (
        read_table(capsule.report("tuned") / "record/splits.parquet")
        .query("trial == 'cross validation'")
        .fold.to_numpy()
    )
    assert set(seen) == {
        frozenset(np.flatnonzero(folds != fold).tolist()) for fold in (0, 1, 2, None)
    }
    original, tuned = (
        load_file(tiny_encoder["weights"]),
        read_tensors(capsule.analysis("tuned") / "model/finetuned.safetensors"),
    )
    assert all(
        ".layer4." in name and not np.array_equal(own, original[name.removeprefix("model.")])
        for name, own in tuned.items()
    )


def test_experiments_are_compared_in_pairs_and_all_verify(capsule):
    pair = pd.read_csv(capsule.report("adapted") / "tables/pairs.csv").iloc[0]
    ours, theirs = (
        capsules.results(capsule, name).mcc_internal[0] for name in ("adapted", "plain")
    )
    assert pair.second == "svm of plain" and pair.mcc_difference == pytest.approx(
        ours - theirs, abs=1e-5
    )
    status, output = cli(capsule, "verify")
    assert status == 0, output


@pytest.mark.parametrize(("unit", "items"), [("tile", 8), ("slide", 6)])
def test_the_reader_comparison_is_blind_and_scores_both_on_the_same_items(
    capsule, tmp_path, unit, items
):
    assert (
        cli(
            capsule,
            "reader",
            "export",
            "adapted",
            tmp_path / "out",
            "--per-class",
            4,
            "--unit",
            unit,
        )[0]
        == 0
    )
    sheet = pd.read_csv(tmp_path / "out/answers.csv")
    assert {p.name for p in (tmp_path / "out").iterdir()} == {
        *(sheet["item"] + ".png"),
        "answers.csv",
        "classes.txt",
    }
    assert (
        len(sheet) == items
        and "row 2: '' is not a class"
        in cli(capsule, "reader", "score", "adapted", tmp_path / "out/answers.csv")[1]
    )
    sample = capsule.readers("adapted") / sheet["item"][0][:7]
    tiles = read_table(sample / "key.parquet").tile
    truth = np.where(tiles.str.extract(r"t(\d+)")[0].astype(int) % 2, "tumour", "benign")
    assert (truth == "tumour").mean() == 0.5
    answers = np.r_[["benign"] * 3, truth[3:]]  # a synthetic reader
    sheet.assign(answer=np.char.upper(answers))[::-1].to_csv(
        tmp_path / "filled.csv", sep=";", index=False
    )
    assert cli(capsule, "reader", "score", "adapted", tmp_path / "filled.csv")[0] == 0
    scores = pd.read_csv(next(sample.glob("*/scores.csv"))).set_index("who").mcc
    assert scores["reader"] == pytest.approx(matthews_corrcoef(truth, answers), abs=1e-6)
    if unit == "tile":
        model = (
            ReportFolder(capsule.report("adapted"))
            .read_record_table("predictions")
            .query("trial == 'lab'")
            .set_index("tile")
            .predicted
        )
        assert scores["svm"] == pytest.approx(matthews_corrcoef(truth, model[tiles]), abs=1e-6)
        assert np.array_equal(
            Image.open(tmp_path / "out" / f"{sheet['item'][0]}.png"),
            Image.open(capsule.root.parent / tiles[0]),
        )


@pytest.mark.slow
def test_hollands_three_networks_run_from_local_weights(tmp_path):
    datasets = {
        "lc25000-colon": table_source(
            images.tile_table(tmp_path / "a", 12, 1, labels=("colon_n", "colon_aca"))
        ),
        "kather": table_source(images.tile_table(tmp_path / "b", 4, 1, 1, ("MUCOSA", "TUMOR"))),
    }
    capsule = capsules.make(tmp_path / "c", datasets, {"main": {"extends": "colon-sweep-paper"}})
    for spec in (ROOT / "specs/experiments").rglob("colon-sweep*.yaml"):
        shutil.copy(spec, capsule.specs("experiments"))
    encoders = []
    for encoder in prepare(capsule).experiments["main"].encoders:
        weights = tmp_path / f"{len(encoders)}.pth"
        torch.manual_seed(0)
        torch.save(torchvision.models.get_model(encoder.name.split("/")[1]).state_dict(), weights)
        encoders.append(
            {"name": encoder.name, "weights": str(weights), "mean": [0.5] * 3, "std": [0.25] * 3}
        )
    capsules.write_spec(
        capsule,
        "experiments",
        "main",
        {"extends": "colon-sweep-paper", "sizes": [8, 12], "replicates": 2, "encoders": encoders},
    )
    capsules.build(capsule)
    assert len(pd.read_csv(capsule.report("main") / "tables/models.csv")) == 3 * 2 * 2 * 2
    page = (capsule.report("main") / "report.html").read_text()
    assert all(
        f"{width} features by the pretrained torchvision/" in page
        for width in ("2,048", "4,096", "512")
    )
    assert {path.stem for path in (capsule.report("main") / "figures").iterdir()} == {
        "internal",
        "external",
        "correlation",
    }
    assert (
        cli(capsule, "verify")[0]
        == cli(capsule, "lineage", "main")[0]
        == cli(capsule, "lineage", "d3")[0]
        == 0
    )
    (tmp_path / "2.pth").write_text("swapped")
    assert "2.pth: not the weights" in cli(capsule, "verify")[1]
