"""Any scikit-learn classifier or regressor as a head, for `histodap.evaluate`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from histodap.compute.arrays import Array, draw_seed
from histodap.heads.base import Head
from histodap.heads.training import TrainSet, Weights


class Estimator(Head):
    """Its fitted state is the estimator itself, so it is never stored."""

    title, phrase = "Estimator", "estimator"

    tasks, inner_folds = ("classification", "regression"), 0

    estimator: Any

    def fit(
        self, train: TrainSet, counts: Sequence[int], rng: np.random.Generator
    ) -> list[Weights]:
        from sklearn.base import clone

        seed, models = draw_seed(rng), list[dict[str, Any]]()
        unseeded = [
            name
            for name, value in self.estimator.get_params().items()
            if name.endswith("random_state") and value is None
        ]
        targets = train.example_targets if len(train.targets) else train.labels
        for count in counts:
            estimator = clone(self.estimator).set_params(**dict.fromkeys(unseeded, seed))
            models.append({"estimator": estimator.fit(train.block(0, count), targets)})
        return models

    def predict(self, weights: Weights, features: Array) -> tuple[Array, Array]:
        estimator: Any = weights["estimator"]
        labels = estimator.predict(features)
        if not hasattr(estimator, "classes_"):
            return np.zeros(len(labels), int), labels.reshape(-1, 1)
        if hasattr(estimator, "predict_proba"):
            return labels, estimator.predict_proba(features)
        if not hasattr(estimator, "decision_function"):
            return labels, np.eye(len(estimator.classes_))[labels]
        scores = estimator.decision_function(features)
        return labels, np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
