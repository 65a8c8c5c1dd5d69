"""The linear SVM, one class against one."""

from collections.abc import Sequence
from itertools import combinations
from typing import Self

import numpy as np

from histodap.compute.arrays import Array
from histodap.heads.base import Head, Positive, describe_cost
from histodap.heads.training import TrainSet, Weights

COSTS = (1e-3, 1e-2, 0.1)


class LinearSvm(Head):
    """The linear SVM, on features standardised per fold."""

    title, phrase, libraries = "SVM", "linear SVM", ("histodap.heads.svm_solver",)

    C: Positive | None = None
    """Inverse strength of the penalty. By default 1 per tile, and else chosen in each fold."""

    def fit(
        self, train: TrainSet, counts: Sequence[int], rng: np.random.Generator
    ) -> list[Weights]:
        from histodap.heads.svm_solver import fit_pairs

        return fit_pairs(train, counts, (self.C or 1) * train.class_weights)

    def candidates(self) -> Sequence[Self]:
        return [self] if self.C else [self.model_copy(update={"C": cost}) for cost in COSTS]

    def predict(self, weights: Weights, features: Array) -> tuple[Array, Array]:
        votes, confidence = _duels(weights, features)
        # As in libsvm a tied vote goes to the first class; confidence only orders the samples.
        return votes.argmax(axis=1), votes + confidence / (3 * (np.abs(confidence) + 1))

    def logits(self, weights: Weights, inputs: Array) -> Array:
        return _duels(weights, inputs)[1]

    def describe(self, is_pooled: bool) -> str:
        return f"a linear SVM ({describe_cost(self.C, COSTS, is_pooled)})"


def _duels(weights: Weights, features: Array) -> tuple[Array, Array]:
    """For each sample and class, the pairs that it wins and the sum of its margins."""
    margins = features @ weights["weight"].T + weights["bias"]
    classes = int(np.sqrt(2 * margins.shape[1])) + 1
    votes, confidence = np.zeros((2, len(features), classes))
    for margin, (first, second) in zip(margins.T, combinations(range(classes), 2), strict=True):
        votes[:, first] += margin < 0
        votes[:, second] += margin >= 0
        confidence[:, first] -= margin
        confidence[:, second] += margin
    return votes, confidence
