"""A study with a label per patient, from a clinical table to predictions and heatmaps."""

import io
import json

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import histodap
from support import capsules, images
from support.capsules import cli

PLANTED = 7


def write_bag(path, is_positive, rng):
    """Synthetic: 25 tiles on a grid, of which one carries a positive slide's signal."""
    bag = rng.normal(size=(25, 10)).astype(np.float32)
    bag[PLANTED, :3] += 6 * is_positive
    with h5py.File(path, "w") as file:
        file["features"], file["coords"] = bag, 256 * np.indices((5, 5)).reshape(2, -1).T


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder, rng, rows = tmp_path_factory.mktemp("patients"), np.random.default_rng(0), []
    for at in range(64):
        label = {62: "unknown", 63: "other"}.get(at, "mutant" if at % 3 == 0 else "<b>wild")
        for slide in range(1 + (at % 4 == 0)):
            write_bag(folder / f"s{at}-{slide}.h5", label == "mutant", rng)
            rows.append(
                (f"s{at}-{slide}.h5", label, f"P{at}", "AB"[at % 2], 40 + at, "fm"[at < 30])
            )
    table = images.write_table(folder / "table.csv", rows, "path,label,patient,site,age,sex")
    dataset = capsules.table_source(table)
    dataset["source"]["covariates"] = ["age", "sex"]
    experiment = {"dataset": "own", "heads": ["abmil", "logistic"], "repeats": 1, "folds": 3}
    experiment |= {"baseline": ["age"], "subgroups": ["sex"], "umap": False}
    experiment["labels"] = {"mutant": "mutant", "<b>wild": "<b>wild"}
    return capsules.build(capsules.make(folder / "capsule", {"own": dataset}, {"main": experiment}))


def test_the_report_is_per_patient_and_verifies(study):
    calls = pd.read_csv(study.report("main") / "predictions.csv")
    assert len(calls) == calls.donor.nunique() == 62 and set(calls["head"]) == {"abmil"}
    assert roc_auc_score(calls.label == "mutant", calls.p_mutant) > 0.95
    page = (study.report("main") / "report.html").read_text()
    for text in ("Matthews", "TRIPOD+AI", "The image adds to age", "label other is not studied"):
        assert text in page
    assert "<b>" not in page and 'id="slides"' not in page
    assert "<td>80</td><td>64</td>" in page and "<td>78</td><td>62</td>" in page
    assert cli(study, "verify")[0] == 0


def test_a_patients_second_slide_is_traced(study):
    status, output = cli(study, "lineage", "s4-1", "--json")
    assert status == 0 and json.loads(output)["used_by"][0]["tested_in_fold"]


def test_a_changed_prediction_does_not_verify(study):
    path = study.report("main") / "predictions.csv"
    before = path.read_text()
    capsules.replace_in(path, ",mutant,", ",<b>wild,")
    status, output = cli(study, "verify")
    path.write_text(before)
    assert status == 1 and "predictions.csv" in output


def test_predict_calls_each_slide_and_patient(study, tmp_path):
    rng = np.random.default_rng(1)
    for name, is_positive in (("a", 1), ("b", 0), ("c", 0)):
        write_bag(tmp_path / f"{name}.h5", is_positive, rng)
    donors = tmp_path / "donors.txt"
    donors.write_text("\ufeffSlide;Patient ID\nA;X\nb;X\nc;Y\n")
    files = sorted(tmp_path.glob("*.h5"))
    status, output = cli(study, "predict", "main", *files, "--donors", donors)
    calls = pd.read_csv(io.StringIO(output))
    assert status == 0 and list(calls.predicted == "mutant") == [True, False, False]
    assert list(calls.donor_predicted == "mutant") == [True, True, False]
    bags = [h5py.File(path)["features"][:] for path in files]
    expected = histodap.load(study.root, "main").model.predict_proba([np.vstack(bags[:2])])
    assert calls.donor_p_mutant[1] == pytest.approx(expected[0, 1], abs=1e-5)
    donors.write_text("slide,patient\na,X\n")
    assert (
        "no single donor for b.h5" in cli(study, "predict", "main", *files, "--donors", donors)[1]
    )


def test_the_heatmap_finds_the_planted_tile_on_its_coordinates(study, tmp_path):
    write_bag(tmp_path / "new.h5", True, np.random.default_rng(2))
    assert cli(study, "heatmap", "main", tmp_path / "new.h5", "-o", tmp_path / "maps")[0] == 0
    tiles = json.loads((tmp_path / "maps/new.geojson").read_text())["features"]
    top = max(tiles, key=lambda own: own["properties"]["measurements"]["attention"])
    assert top["geometry"]["coordinates"] == [
        [[256, 512], [512, 512], [512, 768], [256, 768], [256, 512]]
    ]
    assert len(tiles) == 25 and (tmp_path / "maps/new.png").stat().st_size > 5000
    again = cli(study, "heatmap", "main", tmp_path / "new.h5", "-o", tmp_path / "maps")
    assert "not an empty folder" in again[1]


def test_a_heatmap_needs_coordinates(study, tmp_path):
    torch.save(torch.randn(25, 10), tmp_path / "new.pt")
    output = cli(study, "heatmap", "main", tmp_path / "new.pt", "-o", tmp_path / "maps")[1]
    assert "new.pt" in output and "coordinates" in output


def test_two_encoders_on_all_the_tissue_of_slides(tmp_path, tiny_encoder):
    rows = [(f"s{at}.tiff", "ab"[at % 2], f"P{at}") for at in range(8)]
    for at, (name, *_) in enumerate(rows):
        pixels = images.texture(400, 400, images.colour_of(at % 2, at), at)
        images.write_slide(tmp_path / name, pixels)
    table = images.write_table(tmp_path / "slides.csv", rows, "path,label,patient")
    encoders = [tiny_encoder, capsules.local_encoder("test_efficientnet", tmp_path)]
    experiment = {"dataset": "own", "encoder": encoders, "repeats": 1, "folds": 2, "umap": False}
    datasets = {"own": capsules.table_source(table, tiles={"size": 32})}
    capsule = capsules.build(capsules.make(tmp_path / "capsule", datasets, {"main": experiment}))
    study = histodap.load(capsule.root, "main")
    assert study.table.encoder.nunique() == 2 and len(study.tables["pairs"]) == 1
    assert study.samples.n_tiles.min() > 100
    for shard in capsule.root.glob("data/tiles/*/shards/*"):
        assert pd.read_parquet(shard).data.map(len).max() <= 32
    assert cli(capsule, "verify")[0] == 0
    calls = pd.read_csv(io.StringIO(cli(capsule, "predict", "main", tmp_path / "s1.tiff")[1]))
    assert list(calls.predicted) == ["b"]


def test_real_colorectal_msi(real_data):
    clinical = pd.read_excel(real_data / "tcga/gastrointestinal.xlsx", index_col=0)["MSI Status"]
    paths = sorted((real_data / "tcga/bags/colorectal").glob("*.pt"))
    paths = [path for path in paths if path.name[:12] in clinical.dropna().index]
    donors = [path.name[:12] for path in paths]
    bags = [torch.load(path).numpy() for path in paths]
    row = histodap.evaluate(bags, clinical[donors] == "MSI-H", donors).table.iloc[0]
    assert row.unit == "donor" and row.auroc_internal > 0.72 and row.mcc_internal > 0.25
