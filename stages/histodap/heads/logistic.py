"""Multinomial logistic regression."""

from collections.abc import Sequence

import numpy as np

from histodap.compute.arrays import Array
from histodap.heads.base import LinearHead, Positive, describe_cost
from histodap.heads.calibration import softmax
from histodap.heads.logistic_path import Rotated
from histodap.heads.training import TrainSet, Weights

COSTS = (1e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 1.0)
_SEARCH_STEPS, _FINAL_STEPS = 32, 400


class Logistic(LinearHead):
    """Logistic regression, on features standardised per fold."""

    title, phrase, libraries = "Logistic", "logistic regression", ("sklearn.linear_model",)

    inner_folds = 5

    C: Positive | None = None
    """Inverse strength of the penalty. By default 1 per tile, and else chosen in each fold."""

    def fit(
        self, train: TrainSet, counts: Sequence[int], rng: np.random.Generator
    ) -> list[Weights]:
        from sklearn.linear_model import LogisticRegression

        models, class_weight = [], "balanced" if train.is_balanced else None
        for count in counts:
            solver = LogisticRegression(
                alpha=1 / (self.C or 1), class_weight=class_weight, max_iter=2000
            )
            solver.fit(train.block(0, count), train.labels)
            models.append(_with_a_row_per_class(solver.coef_, solver.intercept_))
        return models

    def fit_tuned(
        self, train: TrainSet, count: int, folds: Array, rng: np.random.Generator
    ) -> tuple[Weights, Array]:
        """Every inner fold and penalty in one pass, judged by the held-out log loss."""
        costs, labels = np.array([self.C] if self.C else COSTS), train.labels
        weights, inner = train.class_weights[labels], np.unique(folds, return_inverse=True)[1]
        rotated = Rotated.of(train.block(0, count), weights)
        is_trained = np.resize(inner, len(labels))[:, None] != np.arange(inner.max() + 1)
        # Each inner fold keeps the classes' balance, or its intercept would betray its labels.
        kept = np.stack([is_trained[labels == own].mean(axis=0) for own in range(train.classes)])
        each = weights[:, None] * is_trained * (kept.min(axis=0) / kept)[labels]
        each = each.repeat(len(costs), axis=1)
        found = rotated.solve(labels, each, np.resize(costs, each.shape[1]), _SEARCH_STEPS)
        samples = np.arange(len(folds))
        logits = rotated.logits(found)[samples].reshape(len(folds), -1, len(costs), found.shape[2])
        logits = logits[samples, inner]
        logits = np.concatenate([0 * logits, logits], axis=2) if train.classes == 2 else logits
        losses = -np.log(softmax(logits)[samples, :, train.tile_labels] + 1e-12)
        best = int((weights[samples] @ losses).argmin())
        start = found[:, best :: len(costs)].mean(axis=1, keepdims=True)
        final = rotated.solve(labels, weights[:, None], costs[[best]], _FINAL_STEPS, start)[:, 0]
        model = _with_a_row_per_class(*rotated.unrotated(final))
        return model | {"C": costs[[best]]}, logits[:, best].astype(float)

    def load_libraries(self, is_pooled: bool = False) -> None:
        if not is_pooled:  # the tuned path needs NumPy alone
            super().load_libraries()

    def describe(self, is_pooled: bool) -> str:
        return f"logistic regression ({describe_cost(self.C, COSTS, is_pooled)})"


def _with_a_row_per_class(weight: Array, bias: Array) -> Weights:
    if len(weight) == 1:
        weight, bias = np.vstack([0 * weight, weight]), np.hstack([0 * bias, bias])
    return {"weight": weight, "bias": bias}
