"""Makes capsule-RELEASE.tar.xz from synthetic data. Run it in the environment of that release.

PYTHONPATH=CHECKOUT_OF_RELEASE/tests python make_capsule.py RELEASE
"""

import shutil
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import timm
import torch
from safetensors.torch import save_file

from support import capsules, images
from support.capsules import QUICK, shell, table_source

CHANNELS = [8, 8, 16, 24]
PREDICTION_INPUTS = {
    "slides": "inputs/slides/s1.tiff",
    "patients": "inputs/slides/s1.tiff",
    "tiles": "inputs/lab",
    "bags": "inputs/bags/f3.h5",
    "attention": "inputs/bags/f3.h5",
    "survival": "inputs/bags/f3.h5",
}


def write_inputs(directory):
    images.slide_table(directory / "slides", 6)
    images.tile_table(directory / "tiles", 8, 2)
    images.tile_table(directory / "lab", 4, 2, seed=1)
    images.feature_table(directory / "bags")
    times = np.random.default_rng(0).exponential(30, 26).round(1) + 1
    rows = [
        (f"f{index}.h5", f"d{index}", time, int(index % 4 > 0)) for index, time in enumerate(times)
    ]
    images.write_table(directory / "bags/survival.csv", rows, "path,donor,months,died")
    torch.manual_seed(0)
    state = timm.create_model("test_resnet", channels=CHANNELS, num_classes=0).state_dict()
    save_file(state, directory / "weights.safetensors")


def create_specs():
    survival = table_source("inputs/bags/survival.csv", content="features")
    survival["source"]["columns"] = {"time": "months", "event": "died"}
    datasets = {
        "slides": table_source("inputs/slides/slides.csv", tiles={"size": 64, "per_slide": 3}),
        "whole": table_source("inputs/slides/slides.csv", tiles={"size": 64}),
        "tiles": table_source("inputs/tiles/tiles.csv"),
        "lab": table_source("inputs/lab/tiles.csv"),
        "bags": table_source("inputs/bags/features.csv", content="features"),
        "survival": survival,
    }
    encoder = {
        "name": "test_resnet.r160_in1k",
        "options": {"channels": str(CHANNELS)},
        "weights": "inputs/weights.safetensors",
    }
    every_head = {
        "heads": ["svm", "rf", "fch", "logistic"],
        "rf": {"trees": 5},
        "fch": {"hidden": [8], "epochs": 5, "lr": 0.01},
        "adapter_features": 8,
    }
    per_patient = {"repeats": 1, "folds": 3, "umap": False}
    per_tile = QUICK | {"encoder": encoder, "unit": "tile"}
    experiments = {
        "slides": per_tile | {"dataset": "slides", "augment": {"views": 1}},
        "patients": per_patient | {"dataset": "whole", "encoder": encoder},
        "tiles": per_tile | every_head | {"dataset": "tiles", "external": "lab", "adapter": "on"},
        "bags": QUICK | every_head | {"dataset": "bags", "protocol": "paper"},
        "attention": per_patient
        | {"dataset": "bags", "heads": ["abmil"], "abmil": {"epochs": 2, "width": 8}},
        "survival": per_patient | {"dataset": "survival", "task": "survival"},
        "sweep": {"kind": "sweep", "dataset": "bags", "sizes": [20, 40], "replicates": 2},
    }
    return datasets, experiments


def make_capsule(root):
    write_inputs(root / "inputs")
    capsules.make(root, *create_specs())
    shell(root, "histodap", "run")
    (root / "expected").mkdir()
    for name, path in PREDICTION_INPUTS.items():
        shell(root, "histodap", "predict", name, path, "-o", f"expected/{name}.csv")
    trace = shell(root, "histodap", "lineage", "tiles/results/svm/mcc_external", "--json")
    (root / "expected/lineage.json").write_text(trace)
    for directory in (".git", ".dvc/cache", ".dvc/tmp", "data/local"):
        shutil.rmtree(root / directory)


if __name__ == "__main__":
    with TemporaryDirectory() as directory:
        make_capsule(Path(directory))
        archive_path = Path(__file__).with_name(f"capsule-{sys.argv[1]}.tar.xz")
        with tarfile.open(archive_path, "w:xz") as archive:
            archive.add(directory, ".")
