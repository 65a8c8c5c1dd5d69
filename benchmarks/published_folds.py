"""Lung subtype on HIPT's ten published splits, whose best published AUROC is 0.953.

    HISTODAP_DATA=... python benchmarks/published_folds.py [--folds 10]

Each model learns from a split's `train` and `val` slides, and is scored on its `test` slides.
"""

import argparse

import pandas as pd

import histodap
import tcga


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folds", type=int, default=10)
    fold_count = parser.parse_args().folds
    bags, labels, rows = tcga.bags("lung"), tcga.labels("lung"), []
    for fold in range(fold_count):
        split = pd.read_csv(tcga.folder() / f"splits/lung/splits_{fold}.csv", index_col=0)
        split = split.melt(var_name="side", value_name="slide").query("slide in @bags")
        patients = split.slide.str[:12]
        result = histodap.evaluate(
            [bags[slide] for slide in split.slide],
            labels[patients],
            patients,
            heads=["abmil", "logistic"],
            columns={"split": split.side},
            repeats=1,
            folds=2,
            controls=False,
        )
        scores = result.tables["results"].auroc_external.to_dict()
        rows.append(scores | {"shared patients": result.checks["shared_donors"] == "fail"})
        print(fold, rows[-1], flush=True)
    print(pd.DataFrame(rows).mean().round(3).to_string())


if __name__ == "__main__":
    main()
