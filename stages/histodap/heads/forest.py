"""Breiman's random forest on features binned once per fold.

As in scikit-learn: bootstrap samples, the square root of the features at each split, Gini
impurity, and trees grown until their leaves are pure. Only the thresholds differ, which are
limited to 64 quantiles of each feature. Class weights apply to the trees' votes, because weighing
the samples hardly changes a tree whose leaves are pure.
"""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from histodap.compute.arrays import Array, draw_seed
from histodap.heads.base import Head
from histodap.heads.training import TrainSet, Weights


class Forest(Head):
    """The random forest."""

    title, phrase, libraries = "Random forest", "random forest", ("histodap.heads.trees",)

    trees: Annotated[int, Field(ge=1, le=10_000)] = 500
    """How many trees."""

    def fit(
        self, train: TrainSet, counts: Sequence[int], rng: np.random.Generator
    ) -> list[Weights]:
        from histodap.heads.trees import bin_features, grow_forest

        labels, seed = train.labels.astype(np.uint16), draw_seed(rng)
        edges, bins = bin_features(train, counts[-1], rng)
        return [
            grow_forest(
                bins[:count], edges, labels, self.trees, np.random.default_rng([seed, count])
            )
            | {"class_weights": train.class_weights}
            for count in counts
        ]

    def predict(self, weights: Weights, features: Array) -> tuple[Array, Array]:
        from histodap.heads.trees import count_votes

        nodes = (weights[name] for name in ("root", "feature", "threshold", "child"))
        root, feature, threshold, child = nodes
        classes, rows = int(weights["classes"][0]), np.ascontiguousarray(features)
        votes = count_votes(rows, root, feature, threshold, child, classes)
        weighted = votes * weights.get("class_weights", 1)  # version 1 has none
        return weighted.argmax(axis=1), weighted / weighted.sum(axis=1, keepdims=True)

    def describe(self, is_pooled: bool) -> str:
        return f"a random forest ({self.trees} trees)"
