"""Feature ranking by ANOVA F, and the aggregation and stability of ranked lists."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from histodap.compute.arrays import Array
from histodap.errors import HistodapError

_VALUES_AT_A_TIME = 250_000


@dataclass(frozen=True)
class Moments:
    mean: Array
    scale: Array
    """The standard deviation, or 1 for a constant feature."""
    f_score: Array
    """Minus infinity for a constant feature, so that it ranks last."""

    @property
    def ranking(self) -> Array:
        return np.argsort(-self.f_score, kind="stable")


def moments(features: Array, rows: Array, labels: Array) -> Moments:
    """One pass over `features[rows]` serves both the ranking and the standardisation."""
    sizes = np.bincount(labels)
    width, origin = features.shape[1], features[rows[0]].astype(np.float64)
    sums, squares = np.zeros((len(sizes), width)), np.zeros(width)
    step = max(1, _VALUES_AT_A_TIME // width)
    for label in np.flatnonzero(sizes):
        own = rows[labels == label]
        for start in range(0, len(own), step):
            # Measured from one of the rows, a constant feature is exactly zero.
            block = features[own[start : start + step]] - origin
            sums[label] += block.sum(axis=0)
            squares += np.einsum("ij,ij->j", block, block)
    count, classes, total = len(rows), np.count_nonzero(sizes), sums.sum(axis=0)
    spread = squares - total**2 / count
    between = (sums**2 / sizes.clip(1)[:, None]).sum(axis=0) - total**2 / count
    within = np.maximum(spread - between, spread * 1e-14)
    varies = spread > 0
    f_score = np.full(width, -np.inf)
    f_score[varies] = (
        between[varies] / within[varies] * max(1, count - classes) / max(1, classes - 1)
    )
    return Moments(origin + total / count, np.sqrt(np.where(varies, spread / count, 1)), f_score)


def feature_counts(fractions: tuple[float, ...], width: int) -> list[int]:
    return sorted({max(1, round(fraction * width)) for fraction in fractions})


def _positions(rankings: ArrayLike, k: int | None) -> tuple[Array, Array, int]:
    """The feature ids, each list's 0-based place for each of them, and the depth."""
    lists = np.asarray(rankings)
    ids = np.unique(lists)
    if (
        lists.ndim != 2
        or not lists.size
        or lists.shape[1] != len(ids)
        or (np.sort(lists) != ids).any()
    ):
        raise HistodapError(
            "rankings must be rows that each hold the same feature ids once, best first"
        )
    if k is not None and not 1 <= k <= len(ids):
        raise HistodapError(f"k must be from 1 to {len(ids)}, not {k}")
    return ids, np.argsort(lists, axis=1), k or len(ids)


def borda(rankings: ArrayLike, k: int | None = None) -> Array:
    """One ranking from many: by how often a feature is in the top `k`, then by its mean place.

    Parameters
    ----------
    rankings : array-like of shape (n_lists, n_features)
        Each row holds the same feature ids, best first.
    k : int, optional
        The depth; by default all.

    Returns
    -------
    ndarray of shape (n_features,)
    """
    ids, positions, depth = _positions(rankings, k)
    in_top = positions < depth
    times = in_top.sum(axis=0)
    mean_place = (positions * in_top).sum(axis=0) / times.clip(1)
    return np.asarray(ids[np.lexsort((mean_place, -times))])


def canberra_stability(rankings: ArrayLike, k: int | None = None) -> float:
    """0 when the lists agree on their top `k`, about 1 when they are random (Jurman 2008).

    The parameters are those of `borda`.
    """
    ids, positions, depth = _positions(rankings, k)
    if len(positions) < 2:
        raise HistodapError("stability needs two rankings or more")
    ranks = np.minimum(positions + 1.0, depth + 1)
    distances = [(np.abs(a - b) / (a + b)).sum() for a, b in combinations(ranks, 2)]
    expected = expected_canberra(len(ids), depth)
    return float(np.mean(distances) / expected) if expected else 0.0


def expected_canberra(width: int, k: int) -> float:
    """The mean distance between two random lists, by harmonic numbers rather than all pairs."""
    harmonic = np.concatenate([[0], np.cumsum(1 / np.arange(1, 2 * k + 2))])
    rank = np.arange(1, k + 2)
    # For each rank j, the sum over i < j of (j - i) / (j + i).
    below = 2 * rank * (harmonic[2 * rank - 1] - harmonic[rank]) - (rank - 1)
    return float(2 * (below[:-1].sum() + (width - k) * below[-1]) / width)
