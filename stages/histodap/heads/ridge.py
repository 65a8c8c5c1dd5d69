"""Ridge regression, and the ridge classifier that is the cheap head of the controls."""

from collections.abc import Sequence

import numpy as np

from histodap.compute.arrays import Array
from histodap.heads.base import Head, LinearHead, Positive
from histodap.heads.training import TrainSet, Weights

ALPHAS = 10 ** np.arange(-1, 6.5, 0.5)


class Ridge(LinearHead):
    """Ridge regression, on features standardised per fold."""

    title, phrase, libraries = "Ridge", "ridge regression", ("sklearn.linear_model",)
    tasks, inner_folds = ("regression",), 5

    alpha: Positive | None = None
    """Strength of the penalty. By default it is chosen in each fold."""

    def fit(
        self, train: TrainSet, counts: Sequence[int], rng: np.random.Generator
    ) -> list[Weights]:
        return [_path(train, count, np.array([self.alpha or count])) for count in counts]

    def fit_tuned(
        self, train: TrainSet, count: int, folds: Array, rng: np.random.Generator
    ) -> tuple[Weights, Array]:
        alphas = np.array([self.alpha]) if self.alpha else ALPHAS
        held_out = np.empty((len(folds), len(alphas)))
        for fold in np.unique(folds):
            tested, path = (
                np.flatnonzero(folds == fold),
                _path(train.subset(folds != fold), count, alphas),
            )
            held_out[tested] = self.logits(path, train.block(0, count, tested))
        best = [((held_out - train.targets[:, None]) ** 2).sum(axis=0).argmin()]
        return _path(train, count, alphas[best]) | {"alpha": alphas[best]}, held_out[:, best]

    def describe(self, is_pooled: bool) -> str:
        chosen = f"α chosen from {ALPHAS[0]:g} to {ALPHAS[-1]:g} by inner cross-validation"
        return f"ridge regression ({f'α = {self.alpha:g}' if self.alpha else chosen})"


def _path(train: TrainSet, count: int, alphas: Array) -> Weights:
    """An output for each penalty."""
    from sklearn import linear_model

    targets = train.example_targets[:, None].repeat(len(alphas), axis=1)
    solver = linear_model.Ridge(alphas, solver="cholesky")
    solver.fit(train.block(0, count).astype(float), targets)
    return {"weight": solver.coef_.reshape(len(alphas), -1), "bias": np.ravel(solver.intercept_)}


class RidgeClassifier(Head):
    title, phrase = "Ridge", "ridge classifier"

    def fit(
        self, train: TrainSet, counts: Sequence[int], rng: np.random.Generator
    ) -> list[Weights]:
        features = train.block(0, counts[-1])
        targets = np.eye(train.classes, dtype=np.float32)[train.labels]
        prior = targets.mean(axis=0)
        gram, moment = (features.T @ features).astype(float), features.T @ (targets - prior)
        slopes = (np.linalg.solve(gram[:k, :k] + k * np.eye(k), moment[:k]) for k in counts)
        # The fit estimates each class's probability, which the weights turn to equal priors.
        scale = train.class_weights
        return [{"weight": (slope * scale).T, "bias": prior * scale} for slope in slopes]

    def predict(self, weights: Weights, features: Array) -> tuple[Array, Array]:
        scores = features @ weights["weight"].T + weights["bias"]
        return scores.argmax(axis=1), scores
