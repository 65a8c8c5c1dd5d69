"""The linear SVM: the problem that `SVC(kernel="linear")` solves, on the samples that matter.

Only samples on or inside the margin shape a hyperplane. So each pair of classes is solved for the
likely ones, which are then joined by any that the answer leaves inside the margin. Once there are
none, it is the answer for all the samples, to libsvm's own tolerance.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
from sklearn import config_context
from sklearn.svm import SVC

from histodap.compute.arrays import Array
from histodap.compute.environment import implementations
from histodap.heads import interior_point
from histodap.heads.training import TrainSet, Weights

MAX_GRAM_ROWS = 14_000
"""More samples, whose matrix would pass 1.6 GB, are left to libsvm's own kernel."""
_HELD_VALUES = 150_000_000
_FEWEST_SAMPLES, _LIBSVM_SAMPLES, _TOLERANCE = 256, 500, 1e-3


def fit_pairs(train_set: TrainSet, counts: Sequence[int], costs: Array) -> list[Weights]:
    """For each feature count, a hyperplane per pair of classes. `costs` is each class's C."""
    places = {pair: at for at, pair in enumerate(combinations(range(train_set.classes), 2))}
    models = [{"weight": np.empty((len(places), k)), "bias": np.empty(len(places))} for k in counts]
    with config_context(assume_finite=True, skip_parameter_validation=True):
        for pair, left, right in _pairs(train_set, counts[-1]):
            solutions = _fit_pair(left, right, counts, costs[list(pair)])
            for model, solution in zip(models, solutions, strict=True):
                model["weight"][places[pair]], model["bias"][places[pair]] = solution
    return models


def _pairs(train_set: TrainSet, width: int) -> Iterator[tuple[tuple[int, int], Array, Array]]:
    """Each pair of classes with their features. Those that fit in memory meet all later ones."""
    waiting, labels = list(range(train_set.classes)), train_set.labels
    while len(waiting) > 1:
        held: dict[int, Array] = {}
        room = _HELD_VALUES
        for second in waiting:
            right = train_set.block(0, width, np.flatnonzero(labels == second))
            for first, left in held.items():
                yield (first, second), left, right
            room -= right.size
            if room >= 0 or not held:
                held[second] = right
        waiting = waiting[len(held) :]


def _fit_pair(
    left: Array, right: Array, counts: Sequence[int], costs: Array
) -> Iterator[tuple[Array, float]]:
    """Per feature count, the hyperplane that is positive towards `right`, at each side's cost."""
    # The first guess at the hard samples is by the class means, and later ones by the last answer.
    apart = right[:, : counts[0]].mean(axis=0) - left[:, : counts[0]].mean(axis=0)
    margins, wanted = _margins(left, right, apart, 0), _FEWEST_SAMPLES
    for count in counts:
        chosen = _hardest(margins, len(left), wanted)
        while True:
            on_left, on_right = np.split(chosen, [len(left)])
            weight, bias = _solve(left[on_left, :count], right[on_right, :count], costs)
            margins = _margins(left, right, weight, bias)
            supports = np.count_nonzero(margins[chosen] < 1 + _TOLERANCE)
            wanted = max(_FEWEST_SAMPLES, 2 * int(supports))
            missed = np.flatnonzero((margins < 1 - _TOLERANCE / 2) & ~chosen)
            if not len(missed):
                break
            # A poor early answer misses many that a better one will not, so at most double.
            chosen[missed[margins[missed].argsort(kind="stable")[: chosen.sum()]]] = True
            chosen |= _hardest(margins, len(left), wanted)
        yield weight, bias


def _margins(left: Array, right: Array, weight: Array, bias: float) -> Array:
    """How far each sample is on its own side: 1 on the margin, and 0 on the hyperplane."""
    width, weight = len(weight), weight.astype(left.dtype)
    return np.concatenate([-(left[:, :width] @ weight + bias), right[:, :width] @ weight + bias])


def _hardest(margins: Array, split: int, count: int) -> Array:
    """Marks the samples with the lowest margins, half of `count` from each class."""
    hardest = np.zeros(len(margins), bool)
    for side in (slice(split), slice(split, None)):
        hardest[side][margins[side].argsort(kind="stable")[: count // 2]] = True
    return hardest


def _solve(left: Array, right: Array, costs: Array) -> tuple[Array, float]:
    both, signs = np.concatenate([left, right]), np.repeat([-1, 1], [len(left), len(right)])
    size, width = both.shape
    # With over two samples per feature, the hard ones are seldom separable (Cover 1965).
    overlapping = size > max(_LIBSVM_SAMPLES, 2 * width) and 2 * width <= MAX_GRAM_ROWS
    if overlapping and (found := interior_point.hyperplane(both, signs, costs[(signs + 1) // 2])):
        implementations.add("interior-point SVM")
        return found
    kernel, given = ("linear", both) if size > MAX_GRAM_ROWS else ("precomputed", both @ both.T)
    by_side = dict(zip((-1, 1), costs, strict=True))
    solver = SVC(
        kernel=kernel, class_weight=by_side, tol=_TOLERANCE, cache_size=1000, random_state=0
    )
    solver.fit(given, signs)
    return solver.dual_coef_[0] @ both[solver.support_], float(solver.intercept_[0])
