"""Cox's partial likelihood with Efron's method for ties, on several subsets at once."""

import numpy as np

from histodap.compute.arrays import Array


class PartialLikelihood:
    """`included` is (samples, subsets). Each subset has its own column of risks."""

    def __init__(self, truth: Array, included: Array) -> None:
        self._order = np.argsort(truth[:, 0], kind="stable")
        times, events = truth[self._order].T
        _, self._starts, self._tie, sizes = np.unique(
            times, return_index=True, return_inverse=True, return_counts=True
        )
        self._last = (self._starts + sizes - 1)[self._tie]
        self._included = included[self._order].astype(float)
        self._events = self._included * events[:, None]
        before = self._events.cumsum(axis=0) - self._events
        place = before - before[self._starts[self._tie]]
        self._fractions = place / self._over_tie(self._events).clip(1)

    def _over_tie(self, values: Array) -> Array:
        return np.asarray(np.add.reduceat(values, self._starts)[self._tie])

    def __call__(self, risks: Array) -> tuple[Array, Array]:
        """Each subset's negative log-likelihood, and its gradient in the risks."""
        risks, events = risks[self._order] - risks.max(axis=0), self._events
        hazards = np.exp(risks.clip(-300)) * self._included
        at_risk = hazards[::-1].cumsum(axis=0)[::-1][self._starts[self._tie]]
        totals = np.where(events, at_risk - self._fractions * self._over_tie(hazards * events), 1)
        steps = events / totals
        exposure = steps.cumsum(axis=0)[self._last] - events * self._over_tie(
            steps * self._fractions
        )
        gradient = np.empty_like(hazards)
        gradient[self._order] = hazards * exposure - events
        return (events * (np.log(totals) - risks)).sum(axis=0), gradient


def cumulative_hazard(truth: Array) -> Array:
    """Nelson and Aalen's, at each sample's own time."""
    _, tie, sizes = np.unique(truth[:, 0], return_inverse=True, return_counts=True)
    return np.asarray((np.bincount(tie, truth[:, 1]) / sizes[::-1].cumsum()[::-1]).cumsum()[tie])
