"""Cox's proportional hazards with a ridge penalty."""

from collections.abc import Sequence

import numpy as np

from histodap.compute.arrays import Array
from histodap.heads.base import LinearHead, Positive, describe_cost
from histodap.heads.logistic_path import Rotated
from histodap.heads.training import TrainSet, Weights

COSTS = (1e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 0.1, 1.0)
_SEARCH_STEPS, _FINAL_STEPS = 20, 500


class Cox(LinearHead):
    """Penalised Cox regression, on features standardised per fold."""

    title, phrase, libraries, tasks = "Cox", "Cox model", ("scipy.optimize",), ("survival",)
    inner_folds = 5

    C: Positive | None = None
    """Inverse strength of the penalty. By default it is chosen in each fold."""

    def fit(
        self, train: TrainSet, counts: Sequence[int], rng: np.random.Generator
    ) -> list[Weights]:
        return [_model(_rotated(train, k), train.example_targets, self.C or 1 / k) for k in counts]

    def fit_tuned(
        self, train: TrainSet, count: int, folds: Array, rng: np.random.Generator
    ) -> tuple[Weights, Array]:
        """By what the held-out patients add to the likelihood (Verweij and van Houwelingen)."""
        from histodap.tasks.hazards import PartialLikelihood

        rotated, truth = _rotated(train, count), train.example_targets
        if self.C:
            return _model(rotated, truth, self.C), np.empty(0)
        is_trained = np.resize(folds, len(truth))[:, None] != np.unique(folds)
        is_trained = is_trained.repeat(len(COSTS), axis=1)
        costs = np.resize(COSTS, is_trained.shape[1])
        risks = rotated.design[:, 1:] @ _solve(rotated, truth, is_trained, costs, _SEARCH_STEPS)
        whole, trained = (
            PartialLikelihood(truth, own)(risks)[0] for own in (is_trained | True, is_trained)
        )
        best = (whole - trained).reshape(-1, len(COSTS)).sum(axis=0).argmin()
        return _model(rotated, truth, COSTS[best]), np.empty(0)

    def describe(self, is_pooled: bool) -> str:
        return f"Cox regression with a ridge penalty ({describe_cost(self.C, COSTS, is_pooled)})"


def _rotated(train: TrainSet, count: int) -> Rotated:
    return Rotated.of(train.block(0, count), np.ones(len(train.labels)))


def _model(rotated: Rotated, truth: Array, cost: float) -> Weights:
    """With a bias that puts the median training patient's risk at 0."""
    found = _solve(rotated, truth, np.ones((len(truth), 1)), np.array([cost]), _FINAL_STEPS)
    middle = np.median(rotated.design[:, 1:] @ found)
    weight, bias = rotated.unrotated(np.vstack([[-middle], found]))
    return {"weight": weight, "bias": bias, "C": np.array([cost])}


def _solve(rotated: Rotated, truth: Array, included: Array, costs: Array, steps: int) -> Array:
    """Coefficients, (rank, models). All are one problem, scaled to about unit curvature."""
    from scipy.optimize import minimize

    from histodap.tasks.hazards import PartialLikelihood

    likelihood = PartialLikelihood(truth, included)
    design = rotated.design[:, 1:].astype(float if steps == _FINAL_STEPS else np.float32)
    scale = (truth[:, 1].mean() * rotated.curvature[1:, None] + 1 / costs) ** -0.5

    def objective(flat: Array) -> tuple[float, Array]:
        found = flat.reshape(scale.shape) * scale
        losses, slopes = likelihood((design @ found.astype(design.dtype)).astype(float))
        gradient = design.T @ slopes.astype(design.dtype) + found / costs
        return losses.sum() + (found**2 / costs).sum() / 2, (gradient * scale).ravel()

    if not scale.size:  # every feature is constant
        return np.asarray(scale)
    options = {"maxiter": steps, "gtol": 1e-6, "ftol": 1e-13}
    found = minimize(objective, np.zeros(scale.size), jac=True, method="L-BFGS-B", options=options)
    return np.asarray(found.x.reshape(scale.shape) * scale)
