"""HIPT's feature bags of TCGA slides, under HISTODAP_DATA."""

import os
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from histodap.features.feature_files import read_feature_file
from histodap.spec.dataset import Tiling


def folder():
    return Path(os.environ["HISTODAP_DATA"]) / "tcga"


def bags(cohort):
    paths = sorted((folder() / "bags" / cohort).glob("*.pt"))
    return {path.stem: read_feature_file(path, Tiling(), "tile", None).features for path in paths}


def labels(cohort):
    """By patient: whether it is squamous, or MSI-H."""
    if cohort == "lung":
        return pd.read_csv(folder() / "lung.csv").groupby("case_id").oncotree_code.first() == "LUSC"
    table = pd.read_excel(folder() / "gastrointestinal.xlsx", index_col=0)
    return table["MSI Status"].dropna() == "MSI-H"


@cache
def patients(cohort):
    """The mean of each labelled patient's tiles, and the labels."""
    known, found = labels(cohort), {}
    for slide, bag in bags(cohort).items():
        if slide[:12] in known.index:
            found.setdefault(slide[:12], []).append(bag)
    means = np.stack([np.concatenate(own).mean(axis=0) for own in found.values()])
    return means, known[list(found)].to_numpy(int)


@cache
def count_tiles(cohort):
    return [len(bag) for bag in bags(cohort).values()]
