"""Seeded, stratified splits that keep each group on one side."""

import numpy as np

from histodap.compute.arrays import Array, cross_count

_ATTEMPTS = 20


def class_table(groups: Array, labels: Array) -> Array:
    """Tiles per (group, class), for groups and labels numbered from 0."""
    return cross_count(groups, labels, (int(groups.max()) + 1, int(labels.max()) + 1))


def assign_folds(table: Array, folds: int, rng: np.random.Generator) -> Array:
    """A fold for each group. A class found in two groups or more is found in two folds or more."""
    present = table > 0
    spreadable = present.sum(axis=0) >= 2
    for _ in range(_ATTEMPTS):
        dealt = _assign(table, np.arange(len(table)) % folds, rng)
        in_fold = np.stack([present[dealt == fold].any(axis=0) for fold in range(folds)])
        if (in_fold.sum(axis=0)[spreadable] >= 2).all():
            break
    return dealt


def hold_out(table: Array, count: int, rng: np.random.Generator, keep: int = 2) -> Array:
    """Marks about `count` groups, leaving `keep` groups of each class to learn from."""
    present = table > 0
    free = np.flatnonzero(~present[:, present.sum(axis=0) <= keep].any(axis=1))
    held = np.zeros(len(table), bool)
    if len(free):
        steps = np.floor(np.arange(len(free) + 1) * min(1, count / len(free)) + rng.random())
        held[free] = _assign(table[free], np.diff(steps).astype(int), rng) == 1
    for column in present.T:
        lacking = min(keep, column.sum()) - (column & ~held).sum()
        held[rng.permutation(np.flatnonzero(column & held))[: max(0, lacking)]] = False
    return held


def _assign(table: Array, pattern: Array, rng: np.random.Generator) -> Array:
    """Give each group one of the sides in `pattern`, which interleaves them evenly."""
    present = table > 0
    order = rng.permutation(len(table))
    sides = np.empty(len(table), int)
    if (present.sum(axis=1) == 1).all():
        class_order = rng.permutation(table.shape[1])[table.argmax(axis=1)]
        sides[order[np.argsort(class_order[order], kind="stable")]] = pattern
        return sides
    # Greedy in a random order, so that repeats differ. Groups with a rare class choose first.
    room = np.bincount(pattern)
    capacity, holders = room.clip(1), present.sum(axis=0).clip(1)
    rarity = np.where(present, holders, len(table)).min(axis=1).clip(max=len(room))
    shares = (present / holders + table / table.sum(axis=0).clip(1)) / 2
    load = np.zeros((len(room), table.shape[1]))
    for group in order[np.argsort(rarity[order], kind="stable")]:
        cost = (
            (load + shares[group] / 2) @ shares[group] / capacity * rng.uniform(0.8, 1.2, len(room))
        )
        side = sides[group] = np.where(room > 0, cost, np.inf).argmin()
        load[side] += shares[group]
        room[side] -= 1
    return sides
