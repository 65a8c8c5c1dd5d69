"""How strongly something predicts a class, and the p-value of that."""

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from histodap.compute.arrays import encode_sorted
from histodap.splits.stratified import class_table


def cramers_v(groups: pd.Series, labels: pd.Series) -> tuple[float, float]:
    table = class_table(encode_sorted(groups), encode_sorted(labels))
    if min(table.shape) < 2:
        return 0.0, 1.0
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / len(groups)
    statistic = ((table - expected) ** 2 / expected).sum()
    strength = np.sqrt(statistic / len(groups) / (min(table.shape) - 1))
    return float(strength), float(chdtrc((table.shape[0] - 1) * (table.shape[1] - 1), statistic))


def compute_kruskal_p(values: pd.Series, labels: pd.Series) -> float:
    """The p-value of Kruskal and Wallis's test. scipy.stats would add a second of imports."""
    ranks = values.astype(float).rank()
    classes = ranks.groupby(labels.to_numpy())
    statistic = (classes.size() * (classes.mean() - ranks.mean()) ** 2).sum() / ranks.var()
    return float(chdtrc(classes.ngroups - 1, statistic))


def compute_auroc(values: pd.Series, is_positive: pd.Series) -> float:
    """In whichever direction is better, so it is at least 0.5."""
    positive_count = is_positive.sum()
    mean_rank = values.astype(float).rank()[is_positive].mean()
    auroc = (mean_rank - (positive_count + 1) / 2) / (len(values) - positive_count)
    return float(max(auroc, 1 - auroc))
