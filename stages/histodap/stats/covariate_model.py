"""A regression of the label on the patients' covariates, with or without an image's score."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from histodap.compute.arrays import Array
from histodap.samples import INTERNAL, covariate
from histodap.tasks.likelihoods import Likelihood

MIN_VALUES_FOR_SPLINE = 9
_KNOT_QUANTILES = (0.05, 0.35, 0.65, 0.95)
_MIN_PENALTY = 1e-3
"""Keeps the coefficients finite where a column separates the classes."""


class Design(NamedTuple):
    matrix: Array
    """(samples, columns), with the intercept first."""
    is_linear_term: Array
    """(columns,): False for the indicator of a category and for the curvature of a number."""


class Fit(NamedTuple):
    coefficients: Array
    """(columns, outputs)."""
    image_coefficient: float
    loss: float
    """The penalised negative log-likelihood."""

    def predict(self, matrix: Array, image_scores: Array) -> Array:
        return np.asarray(matrix @ self.coefficients + self.image_coefficient * image_scores)


def build_design(samples: pd.DataFrame, names: Sequence[str]) -> Design:
    """Columns for the covariates `names`, with a flag for missing values. No label plays a part.

    A number gets a natural cubic spline, or an image that only follows its curve would seem to add.
    """
    is_internal = (samples.part == INTERNAL).to_numpy()
    linear = [np.ones(len(samples))]
    flexible: list[Array] = []
    for name in names:
        values = covariate(samples, name)
        if values.dtype == float:
            known = values[is_internal].dropna()
            scale = known.std(ddof=0) or 1.0
            standardized = ((values - known.median()) / scale).fillna(0).to_numpy()
            linear.append(standardized)
            if known.nunique() >= MIN_VALUES_FOR_SPLINE:
                knots = (known.quantile(_KNOT_QUANTILES).unique() - known.median()) / scale
                flexible += _build_spline_columns(standardized, knots)
        else:
            flexible += list(pd.get_dummies(values).to_numpy(float).T)
        if values.isna().any():
            flexible.append(values.isna().to_numpy(float))
    matrix = np.column_stack([*linear, *flexible])
    return Design(matrix, np.arange(matrix.shape[1]) < len(linear))


def _build_spline_columns(values: Array, knots: Array) -> list[Array]:
    """The nonlinear terms of the truncated power basis, which is linear beyond the outer knots."""
    cubes = (values[:, None] - knots).clip(0) ** 3
    differences = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    return list((differences[:, :-1] - differences[:, -1:]).T / (np.ptp(knots) or 1.0))


def compute_score_scale(scores: Array) -> float:
    """The standard deviation of one output, or the typical one of a difference between two."""
    output_count = scores.shape[1]
    variance = scores.var(axis=0).mean()
    if output_count > 1:
        variance *= 2 * output_count / (output_count - 1)
    return float(np.sqrt(variance)) or 1.0


def fit_covariates(
    likelihood: Likelihood,
    matrix: Array,
    image_scores: Array,
    penalties: Array | float = 0.0,
    image_bounds: tuple[float | None, float | None] = (None, None),
) -> Fit:
    """Maximise the likelihood of `matrix @ coefficients + image_coefficient * image_scores`.

    `image_scores` is (samples, outputs) and standardised. `penalties` holds each column's ridge
    penalty. `image_bounds` of (0, 0) fit the covariates alone.
    """
    from scipy.optimize import minimize

    ridge = np.broadcast_to(np.maximum(penalties, _MIN_PENALTY), matrix.shape[1])
    # In whitened coordinates the curvature is near 1, so that few iterations suffice.
    whitening = np.linalg.inv(np.linalg.cholesky(matrix.T @ matrix / 4 + np.diag(ridge))).T
    image_step = 2 / np.sqrt(len(matrix))
    shape = (matrix.shape[1], image_scores.shape[1])

    def unpack(parameters: Array, loss: float = np.nan) -> Fit:
        coefficients = whitening @ parameters[1:].reshape(shape)
        return Fit(coefficients, float(parameters[0] * image_step), loss)

    def compute_loss(parameters: Array) -> tuple[float, Array]:
        fit = unpack(parameters)
        loss, slopes = likelihood(fit.predict(matrix, image_scores))
        shrinkage = ridge[:, None] * fit.coefficients
        image_shrinkage = _MIN_PENALTY * fit.image_coefficient
        loss += ((shrinkage * fit.coefficients).sum() + image_shrinkage * fit.image_coefficient) / 2
        gradient = whitening.T @ (matrix.T @ slopes + shrinkage)
        image_gradient = ((slopes * image_scores).sum() + image_shrinkage) * image_step
        return loss, np.append(image_gradient, gradient)

    start = np.zeros(1 + shape[0] * shape[1])
    bounds = [image_bounds, *[(None, None)] * (len(start) - 1)]
    options = {"maxiter": 1000, "ftol": 1e-11}
    result = minimize(
        compute_loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    return unpack(result.x, float(result.fun))
