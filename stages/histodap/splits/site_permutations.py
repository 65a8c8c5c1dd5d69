"""Folds by site after permuting the sites among donors with the same label."""

import numpy as np
import pandas as pd

from histodap.compute.arrays import Array, pair_codes, rng_for
from histodap.samples import group_codes
from histodap.splits.stratified import class_table
from histodap.tasks.base import Task

PERMUTATION_COUNT = 49
_BLOCK_SIZE = 10


def permute_site_folds(samples: pd.DataFrame, folds: Array, task: Task, seed: int) -> Array:
    """The fold of each sample, of shape (1 + PERMUTATION_COUNT, samples), the real ones first.

    Every permutation keeps each fold's number of donors and its mix of labels.
    """
    donors = group_codes(samples, "donor")
    first_rows = np.unique(donors, return_index=True)[1]
    blocks = _assign_blocks(samples, donors, first_rows, task)
    by_block = np.argsort(blocks, kind="stable")
    donor_folds = np.tile(folds[first_rows], (1 + PERMUTATION_COUNT, 1))
    for index in range(1, 1 + PERMUTATION_COUNT):
        rng = rng_for(seed, "site permutation", index)
        shuffled = np.lexsort((rng.random(len(blocks)), blocks))
        donor_folds[index, by_block] = donor_folds[0, shuffled]
    return np.asarray(donor_folds[:, donors])


def _assign_blocks(samples: pd.DataFrame, donors: Array, first_rows: Array, task: Task) -> Array:
    """Numbers the groups of exchangeable donors: a class, or neighbours in a value or a time."""
    counts = class_table(donors, task.strata(samples))
    strata = counts.argmax(axis=1)
    if len(task.outputs) > 1:
        values = counts.max(axis=1) / counts.sum(axis=1)  # 1 unless a donor has several classes
    else:
        values = task.values(task.targets(samples)).reshape(len(samples), -1)[first_rows, 0]
    ranks = pd.Series(values).groupby(strata).rank(method="min").to_numpy(int) - 1
    return pair_codes(strata, ranks // _BLOCK_SIZE)
