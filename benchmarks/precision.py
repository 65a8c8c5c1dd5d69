"""What bfloat16 does to the features and the MCC of the `kather` experiment.

HISTODAP_DATA=FOLDER python benchmarks/precision.py [--encoder JSON] [--repeats 10]
"""

import argparse
import json
import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from histodap.features.store import FeatureStore
from measure import timed

SPECS = Path(__file__).parents[1] / "specs"


def run_both(capsule, encoder, repeats):
    timed("histodap", "init", capsule)
    shutil.copy(SPECS / "datasets/kather.yaml", capsule / "specs/datasets")
    shutil.copy(next(SPECS.glob("experiments/**/kather.yaml")), capsule / "specs/experiments")
    specs = {
        "full": {
            "extends": "kather",
            "encoder": encoder,
            "repeats": repeats,
            "controls": False,
            "umap": False,
        },
        "half": {"extends": "full", "encoder": {"precision": "bfloat16"}, "compare_with": "full"},
    }
    for name, spec in specs.items():
        (capsule / f"specs/experiments/{name}.yaml").write_text(json.dumps(spec))
    (capsule / "params.yaml").write_text("experiments: [half]")
    images = Path(os.environ["HISTODAP_DATA"], "kather2016").resolve()
    timed("histodap", "link", "kather", images, cwd=capsule)
    timed("histodap", "run", cwd=capsule)


def cosines(capsule):
    both = np.stack([FeatureStore(own).rows() for own in capsule.glob("data/features/kather/*/")])
    return (both / np.linalg.norm(both, axis=-1, keepdims=True)).prod(axis=0).sum(axis=-1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoder", type=json.loads, default={"name": "resnet50.a1_in1k"})
    parser.add_argument("--repeats", type=int, default=10)
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        capsule = Path(scratch) / "capsule"
        run_both(capsule, options.encoder, options.repeats)
        alike = cosines(capsule)
        print(f"cosine to float32: median {np.median(alike):.4f}, lowest {alike.min():.4f}")
        pairs = pd.read_csv(capsule / "reports/half/tables/pairs.csv")
        print(pairs[pairs.second.str.endswith(" of full")].to_string(index=False))
