"""The plan with SVM and forest at four feature counts, beside scikit-learn and its intelex.

    python benchmarks/plan.py kather|hint5|hint20|hint30|vgg30 [--peers DIR] [--folds N] [--trees N]
        [--wrong-labels SHARE]

All get the same folds and all cores. `kather` needs the features of `histodap run kather`; the
other shapes are synthetic. Without --peers, scikit-learn is the only peer.
HEADS=svm or HEADS=rf in the environment times one head alone.
"""

import argparse
import os
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.metrics import matthews_corrcoef

from histodap.compute.arrays import encode_sorted
from histodap.dap.fold import Fold, FoldRunner
from histodap.dap.layout import lay_out
from histodap.dap.schedule import run_folds
from histodap.features.store import FeatureStore
from histodap.samples import INTERNAL, sample_table
from histodap.spec.analysis import AnalysisSettings
from histodap.splits.base import CROSS_VALIDATION
from histodap.stats.ranking import feature_counts
from histodap.storage.capsule import Capsule
from measure import PEER_SCRIPTS, timed
from shapes import SHAPES, synthetic

HEADS = os.environ.get("HEADS", "svm,rf").split(",")


def kather():
    capsule = Capsule.around(Path.cwd())
    store = FeatureStore(capsule.features("kather/resnet50-a1_in1k"))
    return store.rows(), encode_sorted(store.index.label), store.index.slide


def write_problem(name, folder, fold_count, wrong_share):
    """`sides` has a row per fold: 1 to train on, 2 to test on, 0 for held-out donors."""
    features, labels, donors = kather() if name == "kather" else synthetic(*SHAPES[name])
    rng = np.random.default_rng(0)
    labels = np.where(rng.random(len(labels)) < wrong_share, rng.permutation(labels), labels)
    samples = sample_table(
        {"tile": range(len(labels)), "donor": donors, "label": labels, "part": INTERNAL}
    )
    settings = AnalysisSettings(controls=False).settled("tile")
    main = lay_out(samples, {}, settings).evaluations[CROSS_VALIDATION]
    sides = np.zeros((fold_count, len(labels)), int)
    sides[:, main.rows] = [1 + (main.folds[at // 5] == at % 5) for at in range(fold_count)]
    counts = feature_counts(settings.fractions, features.shape[1])
    for title, array in {
        "features": features,
        "labels": labels,
        "sides": sides,
        "counts": counts,
    }.items():
        np.save(folder / title, array)
    return np.concatenate([labels[side == 2] for side in sides])


def ours(folder, trees):
    features, labels, sides, counts = (
        np.load(folder / f"{name}.npy") for name in ("features", "labels", "sides", "counts")
    )
    started, heads = time.perf_counter(), dict.fromkeys(HEADS, counts.tolist())
    folds = [
        Fold((at,), np.flatnonzero(side == 1), labels[side == 1], np.flatnonzero(side == 2), heads)
        for at, side in enumerate(sides)
    ]
    settings = AnalysisSettings(rf={"trees": trees}).settled("tile")
    for head in settings.named_heads().values():
        head.load_libraries()
    runner = FoldRunner(features[None], labels.max() + 1, settings.named_heads(), is_balanced=False)
    outcomes = run_folds(runner, folds, "Folds")
    np.save(folder / "predicted.npy", np.hstack([list(own.predicted.values()) for own in outcomes]))
    print(time.perf_counter() - started)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problem")
    parser.add_argument("--peers", type=Path)
    parser.add_argument("--folds", type=int, default=10)
    parser.add_argument("--trees", type=int, default=500)
    parser.add_argument("--wrong-labels", type=float, default=0, help="the share drawn at random")
    options = parser.parse_args()
    if options.problem not in ("kather", *SHAPES):
        return ours(Path(options.problem), options.trees)
    with TemporaryDirectory() as scratch:
        truth = write_problem(options.problem, Path(scratch), options.folds, options.wrong_labels)
        commands = {"histodap": [sys.executable, __file__, scratch, "--trees", options.trees]}
        for library in ("sklearnex", "sklearn") if options.peers else ("sklearn",):
            commands[library] = [
                options.peers / "intelex/bin/python" if options.peers else sys.executable,
                PEER_SCRIPTS / "plan_loop.py",
                library,
                scratch,
                options.trees,
            ]
        for name, command in commands.items():
            run = timed(*command)
            scores = [
                matthews_corrcoef(truth, own) for own in np.load(Path(scratch) / "predicted.npy")
            ]
            if name == "histodap":
                our_scores, remark = np.array(scores), f"peak {run.peak_gb:.1f} GB"
            else:
                remark = f"MCC at most {np.abs(our_scores - scores).max():.4f} from ours"
            print(
                f"{name}: {float(run.output):.1f} s, {remark}; "
                f"MCC of {HEADS} {np.round(scores, 3)}",
                flush=True,
            )
    return None


if __name__ == "__main__":
    main()
