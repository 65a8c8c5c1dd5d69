"""Predicting a number."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from histodap.compute.arrays import Array
from histodap.errors import HistodapError
from histodap.samples import INTERNAL
from histodap.tasks.base import Metric, Outcome, Task, WeightedMetric
from histodap.tasks.likelihoods import GaussianLikelihood
from histodap.tasks.numbers import parse_numbers
from histodap.tasks.within_folds import WithinFolds


@dataclass(frozen=True)
class MomentMetric(WeightedMetric):
    """A function of the means of y, ŷ, y², ŷ², yŷ, |y - ŷ| and (y - ŷ)²."""

    from_means: Callable[[Array], Array]
    lowest: float
    best: float = 1.0
    final_gain: float = 0.0

    def of_units(self, outcome: Outcome, weights: Array) -> Array:
        assert outcome.scores is not None
        truth, value = outcome.truth, outcome.scores[:, 0].astype(float)
        y, guess, error = truth - truth[0], value - value[0], truth - value
        terms = np.stack([y, guess, y**2, guess**2, y * guess, np.abs(error), error**2])
        with np.errstate(divide="ignore", invalid="ignore"):
            values = self.from_means(terms @ weights.T / weights.sum(axis=1))
        return np.where(np.isfinite(values), values, np.nan)


def _pearson(means: Array) -> Array:
    y, guess, y_squared, guess_squared, product = means[:5]
    spread = np.sqrt((y_squared - y**2) * (guess_squared - guess**2))
    return np.asarray(((product - y * guess) / np.where(spread > 0, spread, np.nan)).clip(-1, 1))


def _r2(means: Array) -> Array:
    return np.asarray(1 - means[6] / (means[2] - means[0] ** 2))


class Regression(Task):
    name, default_head, control_head = "regression", "ridge", "ridge"
    headline = by_subgroup = ("pearson", "r2", "mae")
    compared, stratified_by = ("pearson",), "quarter of the label"
    within_folds_convention = "r within folds"
    likelihood = GaussianLikelihood

    def __init__(self, numbers: Mapping[str, float], internal: Array) -> None:
        self.labels, self.outputs = sorted(numbers), ["value"]
        self._numbers = np.array([numbers[label] for label in self.labels])
        cuts = np.unique(np.quantile(internal, [0.25, 0.5, 0.75], method="lower"))
        cuts = cuts[cuts < internal.max()]
        self._cuts = cuts if len(cuts) else internal[internal < internal.max()].max(keepdims=True)

    @classmethod
    def of(cls, samples: pd.DataFrame, positive: str | None = None) -> Self:
        numbers = parse_numbers(samples.label.unique(), "for regression, the label")
        internal = samples.label[samples.part == INTERNAL].map(numbers).to_numpy(float)
        if not np.ptp(internal):
            raise HistodapError(f"every label is {internal[0]:g}, so there is nothing to learn")
        return cls(numbers, internal)

    @property
    def metrics(self) -> Mapping[str, Metric]:
        return {
            "pearson": WithinFolds(MomentMetric(_pearson, -1), -1),
            "r2": MomentMetric(_r2, -np.inf, final_gain=0.45),
            "mae": MomentMetric(lambda means: means[5], np.inf, 0),
        }

    def values(self, targets: Array) -> Array:
        return np.asarray(self._numbers[targets])

    @cached_property
    def stratum_names(self) -> list[str]:
        """Quarters of the internal labels, or fewer where many are equal."""
        # Labels with a large offset need more digits to tell the cuts apart.
        offset_digits = int(np.log10(np.abs(self._cuts).max() / np.ptp(self._numbers) + 1))
        cuts = [f"{cut:.{4 + offset_digits}g}" for cut in self._cuts]
        ends = [f"up to {cut}" for cut in cuts] + [f"over {cuts[-1]}"]
        return [f"Q{at + 1}, {ends[at]}" for at in np.searchsorted(self._cuts, self._numbers)]

    def truth_columns(self, targets: Array) -> dict[str, Array]:
        return {"label": self.values(targets)}

    @staticmethod
    def prediction_columns(outputs: Sequence[Any], calls: Array, scores: Array) -> dict[str, Array]:
        return dict.fromkeys(("predicted", "value"), scores[:, 0].astype(float))
