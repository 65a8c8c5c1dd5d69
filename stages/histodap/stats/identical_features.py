"""Finds copies among few or discrete features, where distinct samples can be equal by chance.

If equality by chance is likely, rows that differ in only a few columns are likelier still. So equal
rows are copies only if every other row differs from them in several columns.
"""

from collections import defaultdict
from hashlib import sha256
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from histodap.compute.arrays import Array, Bags

_MIN_DIFFERING_VALUES = 4
_DISCRETE_COLUMN_WEIGHT = 0.25
_MAX_GROUPS_PER_VECTOR = 3
_MAX_SHARE_OF_TRIPLES = 0.1
_MAX_COMPARISONS = 500_000_000


class CopySearch(NamedTuple):
    pairs: Array
    """(pairs, 2): rows in different groups that are copies."""
    is_conclusive: bool
    """False if the search could not judge some rows, so that no pair does not mean no copy."""


def find_identical_rows(features: Array, groups: Array, bags: Bags | None) -> CopySearch:
    """`bags`, if given, has the tiles of which each row is the mean."""
    vectors, codes = np.unique(features, axis=0, return_inverse=True)
    rows_by_vector = _find_equal_rows(codes, groups)
    if not rows_by_vector:
        return CopySearch(np.empty((0, 2), int), True)
    ranks = np.column_stack([np.unique(column, return_inverse=True)[1] for column in vectors.T])
    is_continuous = ranks.max(axis=0) >= min(0.9 * len(vectors), 1000) - 1
    weights = np.where(is_continuous, 1, _DISCRETE_COLUMN_WEIGHT)
    is_discrete = _may_encode_one_variable(ranks, rows_by_vector)
    defaults = _list_default_values(features)
    pairs: list[tuple[int, int]] = []
    is_conclusive = True
    for index, (code, rows) in enumerate(rows_by_vector.items()):
        is_rare = not is_discrete and len(rows) <= _MAX_GROUPS_PER_VECTOR
        is_within_limit = index * vectors.size <= _MAX_COMPARISONS
        if is_rare and is_within_limit and _is_distinctive(vectors, code, weights, defaults):
            pairs += combinations(rows, 2)
        else:
            pairs += _find_identical_bags(rows, bags) if bags is not None else []
            is_conclusive = False
    return CopySearch(np.array(pairs, int).reshape(-1, 2), is_conclusive)


def _find_equal_rows(codes: Array, groups: Array) -> dict[int, list[int]]:
    """For each code that is in several groups, its first row in each."""
    first_rows: dict[int, dict[int, int]] = defaultdict(dict)
    for row in np.flatnonzero(np.bincount(codes)[codes] > 1).tolist():
        first_rows[int(codes[row])].setdefault(int(groups[row]), row)
    return {code: list(rows.values()) for code, rows in first_rows.items() if len(rows) > 1}


def _may_encode_one_variable(ranks: Array, rows_by_vector: dict[int, list[int]]) -> bool:
    """Functions of a discrete variable, such as age, differ in every column and still recur."""
    triple_count = sum(len(rows) > 2 for rows in rows_by_vector.values())
    if triple_count > max(1, _MAX_SHARE_OF_TRIPLES * len(rows_by_vector)):
        return True
    # The rows are sorted, so monotonic functions of one variable have monotonic ranks.
    steps = np.diff(ranks, axis=0)
    return bool(((steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)).all())


class _DefaultValues(NamedTuple):
    """Rows that stand for an empty or an imputed sample, and each column's tolerance."""

    rows: Array
    tolerance: Array


def _list_default_values(features: Array) -> _DefaultValues:
    summaries = (np.min, np.max, np.mean, np.median)
    rows = [np.zeros(features.shape[1]), *(summary(features, axis=0) for summary in summaries)]
    return _DefaultValues(np.stack(rows), 0.2 * features.std(axis=0))


def _is_distinctive(vectors: Array, code: int, weights: Array, defaults: _DefaultValues) -> bool:
    vector = vectors[code]
    if (np.abs(defaults.rows - vector) <= defaults.tolerance).all(axis=1).any():
        return False
    distances = np.delete((vectors != vector) @ weights, code)
    return bool(distances.size and distances.min() >= _MIN_DIFFERING_VALUES)


def _find_identical_bags(rows: list[int], bags: Bags) -> list[tuple[int, int]]:
    """Only bags with several unrounded values count."""
    rows_by_digest = defaultdict(list)
    for row in rows:
        bag = bags[row]
        unrounded = bag[np.abs(bag - bag.round(2)) > 1e-5]
        if len(bag) > 1 and np.unique(unrounded).size >= _MIN_DIFFERING_VALUES:
            rows_by_digest[sha256(bag.tobytes()).digest()].append(row)
    return [pair for equal in rows_by_digest.values() for pair in pairwise(equal)]
