"""`abmil` over folds, beside torchmil with the same architecture and epochs, a bag a step.

    python benchmarks/attention.py lung|large [--peers DIR] [--folds 2] [--epochs 20]

Each trains one network a fold, with folds in parallel. The plan trains three a fold, each on two
thirds of it, which is timed too. `lung` needs HISTODAP_DATA; `large` is synthetic, 4,000 x 1,024.
"""

import argparse
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from joblib import Parallel, delayed
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold

import tcga
from histodap.compute.arrays import bag_means
from histodap.dap.fold import Fold, FoldRunner
from histodap.dap.schedule import run_folds
from histodap.heads.abmil import AttentionMil


def planted_bags(count, tiles, width):
    rng, labels = np.random.default_rng(0), np.arange(count) % 2
    bags = [rng.standard_normal((tiles, width), np.float32) for _ in labels]
    for bag, label in zip(bags, labels, strict=True):
        bag[: tiles // 10, : width // 8] += 2 * label
    return bags, labels


def ours(bags, labels, splits, head, groups=None):
    features = bag_means(bags)[None]
    runner = FoldRunner(features, 2, {"abmil": head}, bags=bags, groups=groups)
    counts = {"abmil": [features.shape[2]]}
    folds = [
        Fold((at,), train, labels[train], test, counts, keeps_scores=True)
        for at, (train, test) in enumerate(splits)
    ]
    return [next(iter(own.scores.values()))[:, 1] for own in run_folds(runner, folds, "Folds")]


def with_torchmil(peers, bags, labels, head, train, test):
    sys.path.append(str(peers / "torchmil"))
    from torchmil.models import ABMIL

    torch.manual_seed(0)
    sample, nn = np.concatenate([bags[at][:64] for at in train]), torch.nn
    mean, scale = sample.mean(axis=0), sample.std(axis=0)
    bags = [torch.from_numpy((bag - mean) / scale) for bag in bags]
    embed = nn.Sequential(nn.Linear(len(mean), head.width), nn.ReLU(), nn.Dropout(head.dropout))
    model = ABMIL((len(mean),), head.width // 2, gated=True, feat_ext=embed)
    optimiser = torch.optim.AdamW(model.parameters(), head.lr)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, head.epochs)
    for _ in range(head.epochs):
        for at in train[torch.randperm(len(train))]:
            bag = bags[at]
            bag = bag[torch.randperm(len(bag))[: head.tiles]] if len(bag) > head.tiles else bag
            optimiser.zero_grad()
            sum(model.compute_loss(torch.tensor([labels[at]]), bag[None])[1].values()).backward()
            optimiser.step()
        schedule.step()
    with torch.no_grad():
        return np.array([model.eval()(bags[at][None]).item() for at in test])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", choices=["lung", "large"])
    parser.add_argument("--peers", type=Path)
    parser.add_argument("--folds", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=20)
    options = parser.parse_args()
    if options.cohort == "lung":
        slides, bags = map(list, zip(*tcga.bags("lung").items(), strict=True))
        patients = [slide[:12] for slide in slides]
        labels, groups = (
            tcga.labels("lung")[patients].to_numpy(int),
            np.unique(patients, return_inverse=True)[1],
        )
    else:
        (bags, labels), groups = planted_bags(50, 4000, 1024), np.arange(50)
    splits = list(
        StratifiedGroupKFold(5, shuffle=True, random_state=0).split(labels, labels, groups)
    )[: options.folds]
    head = AttentionMil(epochs=options.epochs)
    with Parallel(-1) as parallel:

        def theirs(head=head):
            train = partial(with_torchmil, options.peers, bags, labels, head)
            return parallel(delayed(train)(*split) for split in splits)

        ways = {"torchmil": theirs} if options.peers else {}
        ways["histodap"] = partial(ours, bags, labels, splits, head)
        ways["histodap, three networks"] = partial(ours, bags, labels, splits, head, groups)
        if options.peers:
            theirs(AttentionMil(epochs=1))  # so that neither pays for its imports
        ours(bags, labels, splits, AttentionMil(epochs=1))
        for name, run in ways.items():
            started, scores = time.perf_counter(), run()
            auroc = np.mean(
                [
                    roc_auc_score(labels[test], own)
                    for (_, test), own in zip(splits, scores, strict=True)
                ]
            )
            print(f"{name}: {time.perf_counter() - started:.1f} s, AUROC {auroc:.3f}", flush=True)


if __name__ == "__main__":
    main()
