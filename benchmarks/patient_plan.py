"""The plan per patient with logistic regression, beside a scikit-learn loop with the same choices.

    python benchmarks/patient_plan.py lung|wide [--repeats 2]

Both choose among the same penalties by log loss on 5 inner folds, and calibrate by Platt's method.
The loop runs its folds in parallel. `lung` needs HISTODAP_DATA; `wide` is 5,000 x 1,536, synthetic.
"""

import argparse
import time

import numpy as np
from joblib import Parallel, delayed
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

import histodap
import tcga
from histodap.heads.logistic import COSTS
from shapes import synthetic


def fold(features, labels, train, test):
    scaler, y = StandardScaler().fit(features[train]), labels[train]
    scaled, held_out = scaler.transform(features[train]), np.empty((len(COSTS), len(train)))
    for inner, tested in StratifiedKFold(5, shuffle=True, random_state=0).split(scaled, y):
        model = LogisticRegression(class_weight="balanced", max_iter=2000, warm_start=True)
        for own, cost in zip(held_out, COSTS, strict=True):
            own[tested] = (
                model.set_params(alpha=1 / cost)
                .fit(scaled[inner], y[inner])
                .decision_function(scaled[tested])
            )
    weights = compute_sample_weight("balanced", y)
    best = np.argmin(
        [log_loss(y, 1 / (1 + np.exp(-own)), sample_weight=weights) for own in held_out]
    )
    model = LogisticRegression(alpha=1 / COSTS[best], class_weight="balanced", max_iter=2000).fit(
        scaled, y
    )
    platt = LogisticRegression(alpha=1e-6).fit(held_out[best, :, None], y)
    return platt.predict_proba(model.decision_function(scaler.transform(features[test]))[:, None])[
        :, 1
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", choices=["lung", "wide"])
    parser.add_argument("--repeats", type=int, default=10)
    options = parser.parse_args()
    if options.cohort == "lung":
        features, labels = tcga.patients("lung")
    else:
        features, labels, _ = synthetic(5000, 1536, 2)
        labels = labels ^ (np.random.default_rng(1).random(5000) < 0.2)  # as hard as a biomarker
    evaluate, started = histodap.evaluate, time.perf_counter()
    result = evaluate(
        features,
        labels,
        np.arange(len(labels)),
        repeats=options.repeats,
        controls=False,
        settings={"holdout": 0},
    )
    ours, started = time.perf_counter() - started, time.perf_counter()
    folds, everyone = result.record.evaluations["cross validation"].folds, np.arange(len(labels))
    ids = result.record.samples.donor.astype(int).to_numpy()
    features, labels, scores = features[ids], labels[ids], np.empty(folds.shape)
    tests = [(repeat, own == k) for repeat, own in enumerate(folds) for k in range(5)]
    jobs = [(~test, test) for _, test in tests] + [
        (everyone >= 0, everyone < 1)
    ]  # and the final model
    found = Parallel(-1)(delayed(fold)(features, labels, *map(np.flatnonzero, job)) for job in jobs)
    for (repeat, test), own in zip(tests, found, strict=False):
        scores[repeat, test] = own
    auroc = np.mean([roc_auc_score(labels, own) for own in scores])
    theirs = time.perf_counter() - started
    print(f"histodap: {ours:.1f} s, AUROC {result.table.auroc_internal[0]:.4f}")
    print(f"scikit-learn: {theirs:.1f} s, AUROC {auroc:.4f}; {theirs / ours:.1f}x")


if __name__ == "__main__":
    main()
