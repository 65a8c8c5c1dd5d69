"""Feature files to a report through `histodap run`, with each set of heads.

    HISTODAP_DATA=... python benchmarks/small_study.py [--repeats 10]

The files are TCGA's colorectal bags with an MSI status, pooled per slide.
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import pandas as pd

import tcga
from measure import timed

PLAN = {"dataset": "main", "fractions": [0.1, 0.25, 0.5, 1], "holdout": 0.2}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=10)
    repeats = parser.parse_args().repeats
    with TemporaryDirectory() as scratch:
        folder, labels, rows = Path(scratch), tcga.labels("colorectal"), []
        for slide, bag in tcga.bags("colorectal").items():
            if slide[:12] in labels.index:
                with h5py.File(folder / f"{slide}.h5", "w") as file:
                    file["features"] = bag
                rows.append((f"{slide}.h5", labels[slide[:12]], slide[:12]))
        pd.DataFrame(rows, columns=["path", "label", "donor"]).to_csv(folder / "t.csv", index=False)
        source = {"kind": "table", "path": "../t.csv", "columns": {"site": None}}
        dataset = {"source": source, "content": "features", "pool": "slide"}
        plans = {
            "the defaults": {"dataset": "main"},
            "logistic at four feature counts": PLAN | {"heads": ["logistic"]},
            "svm and rf at four feature counts": PLAN | {"heads": ["svm", "rf"]},
        }
        for index, (name, plan) in enumerate(plans.items()):
            capsule = folder / f"capsule-{index}"
            timed("histodap", "init", capsule, "--table", folder / "t.csv")
            (capsule / "specs/datasets/main.yaml").write_text(json.dumps(dataset))
            experiment = plan | {"repeats": repeats}
            (capsule / "specs/experiments/main.yaml").write_text(json.dumps(experiment))
            run = timed("histodap", "run", cwd=capsule)
            stages = json.loads((capsule / "reports/main/environment.json").read_text())["stages"]
            seconds = {stage.partition("-")[0]: own["seconds"] for stage, own in stages.items()}
            print(f"{name}: {len(rows)} files in {run.seconds:.1f} s; {seconds}", flush=True)


if __name__ == "__main__":
    main()
