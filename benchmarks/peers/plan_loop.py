"""The plan as one would write it with scikit-learn, folds in parallel: LIBRARY FOLDER TREES."""

import os
import sys
import time
from importlib import import_module
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from sklearn.feature_selection import f_classif
from sklearn.preprocessing import StandardScaler


def one_fold(library, features, labels, train, test, counts, trees):
    svm, ensemble = import_module(f"{library}.svm"), import_module(f"{library}.ensemble")
    scaler = StandardScaler().fit(features[train])
    seen, unseen = scaler.transform(features[train]), scaler.transform(features[test])
    order = np.argsort(-np.nan_to_num(f_classif(seen, labels[train])[0]))
    models = {
        "svm": svm.SVC(kernel="linear"),
        "rf": ensemble.RandomForestClassifier(trees, random_state=0),
    }
    return [
        model.fit(seen[:, order[:count]], labels[train]).predict(unseen[:, order[:count]])
        for model in map(models.get, os.environ.get("HEADS", "svm,rf").split(","))
        for count in counts
    ]


if __name__ == "__main__":
    library, folder, trees = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
    features, labels, sides, counts = (
        np.load(folder / f"{name}.npy") for name in ("features", "labels", "sides", "counts")
    )
    started = time.perf_counter()
    jobs = (
        delayed(one_fold)(library, features, labels, side == 1, side == 2, counts, trees)
        for side in sides
    )
    np.save(folder / "predicted.npy", np.hstack(Parallel(-1)(jobs)))
    print(time.perf_counter() - started)
