"""The linear SVM's problem by a primal-dual interior-point method (Mehrotra 1992).

Where classes overlap, as with tiles that carry their slide's label, libsvm takes millions of
steps. This takes about twenty, each a system as wide as the features (Ferris and Munson 2002).
"""

import numpy as np
from scipy.linalg import cho_solve

from histodap.compute.arrays import Array

_MAX_STEPS, _GAP, _STEP_SHARE, _ROWS_AT_A_TIME = 100, 1e-8, 0.99, 2048


def hyperplane(features: Array, signs: Array, C: Array) -> tuple[Array, float] | None:
    """The weight and bias, or None unless the duality gap proves them optimal.

    `C` has a cost for each sample.
    """
    size, width = features.shape
    signed = np.ones((size, width + 1))
    signed[:, :-1] = features
    signed *= signs[:, None]
    plane = np.zeros(width + 1)
    # Each sample's dual coefficient and its room below C; and their multipliers, which are how
    # far the sample lies beyond the margin and how far short of it.
    duals, slacks = np.full((2, size), C / 2), np.ones((2, size))
    for _ in range(_MAX_STEPS):
        if _relative_gap(signed, plane, duals[0], C) < _GAP:
            return plane[:-1], _middle_bias(signs - features @ plane[:-1], signs, C)
        try:
            newton = _Newton(signed, plane, duals, slacks)
        except np.linalg.LinAlgError:
            return None
        _, dual_step, slack_step, length = newton.step(np.zeros((2, size)))
        now = (duals * slacks).mean()
        reached = ((duals + length * dual_step) * (slacks + length * slack_step)).mean()
        plane_step, dual_step, slack_step, length = newton.step(
            now * (reached / now) ** 3 - dual_step * slack_step
        )
        plane += length * plane_step
        duals += length * dual_step
        slacks += length * slack_step
    return None


class _Newton:
    """The optimality conditions, linearised at one point and factorised once for two steps."""

    def __init__(self, signed: Array, plane: Array, duals: Array, slacks: Array) -> None:
        self.signed, self.duals, self.slacks = signed, duals, slacks
        self.shortfall = 1 - signed @ plane
        self.imbalance = duals[0] @ signed - np.append(plane[:-1], 0)
        self.give = 1 / (slacks / duals).sum(axis=0)
        system = np.diag(np.append(np.ones(len(plane) - 1), 0))
        for start in range(0, len(signed), _ROWS_AT_A_TIME):
            rows = slice(start, start + _ROWS_AT_A_TIME)
            scaled = signed[rows] * np.sqrt(self.give[rows, None])
            system += scaled.T @ scaled
        self.factor = np.linalg.cholesky(system).T

    def step(self, products: Array) -> tuple[Array, Array, Array, float]:
        """Towards these products of duals and slacks, with a length that keeps both positive."""
        aims = products / self.duals
        pull = self.give * (self.shortfall + aims[0] - aims[1])
        plane = cho_solve(
            (self.factor, False), pull @ self.signed + self.imbalance, check_finite=False
        )
        duals = np.outer([1, -1], pull - self.give * (self.signed @ plane))
        slacks = aims - self.slacks * (1 + duals / self.duals)
        steepest = max((-duals / self.duals).max(), (-slacks / self.slacks).max(), _STEP_SHARE)
        return plane, duals, slacks, _STEP_SHARE / steepest


def _relative_gap(signed: Array, plane: Array, duals: Array, C: Array) -> float:
    primal = plane[:-1] @ plane[:-1] / 2 + C @ (1 - signed @ plane).clip(0)
    implied = duals @ signed
    dual = duals.sum() - implied[:-1] @ implied[:-1] / 2
    # The dual bound holds only once the coefficients of the two classes balance.
    return float(max(abs(primal - dual) / primal, abs(implied[-1]) / duals.sum()))


def _middle_bias(on_margin: Array, signs: Array, C: Array) -> float:
    """Of all the best biases the middle one, as in libsvm, from each that puts a sample on it."""
    order = np.argsort(on_margin)
    # The loss's slope in the bias, just above each of those values.
    slopes = (np.cumsum(C[order]) - C[signs > 0].sum()) / C.sum()
    ends = np.searchsorted(slopes, [-1e-9, 1e-9])
    return float(on_margin[order[ends]].mean())
