"""Tests whether the image adds to the covariates, by pre-validation (Tibshirani and Efron 2002)."""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtr, ndtri

from histodap.compute.arrays import Array, rng_for
from histodap.stats.covariate_model import build_design, compute_score_scale, fit_covariates
from histodap.stats.intervals import CROSS_VALIDATED_NULL_VARIANCE, Estimate
from histodap.stats.predictions import Analysis, ModelKey
from histodap.stats.scoring import Scorer
from histodap.stats.tables import Row, estimate_columns, linked
from histodap.tasks.within_folds import MIN_FOLD_SIZE

ALPHA = 0.025
"""One-sided, so that the verdict agrees with the 95% interval."""


def compute_added_value_rows(predictions: Analysis, model: ModelKey) -> Iterator[Row]:
    """A row for cross-validation and for the test set, if the study has a `baseline`."""
    if not predictions.settings.baseline:
        return
    design = build_design(predictions.samples, predictions.settings.baseline)
    for partition in predictions.scored_partitions:
        scorer = Scorer(predictions, partition).by_donor()
        rows, scores = average_test_scores(predictions, partition, model, within_folds=True)
        # Several slides of a donor are not independent, so one is drawn.
        order = rng_for(predictions.settings.seed, "added value").permutation(len(rows))
        kept = order[np.unique(scorer.clusters[order], return_index=True)[1]]
        values = _test_image_score(scorer, design.matrix[rows[kept]], rows[kept], scores[kept])
        yield {"part": partition} | linked(values, [partition], model)


def average_test_scores(
    predictions: Analysis, partition: str, model: ModelKey, within_folds: bool
) -> tuple[Array, Array]:
    """The tested rows, and their linear scores of shape (rows, outputs) averaged over the repeats.

    `within_folds` standardises each fold's scores, since its model has its own level and scale.
    """
    evaluation = predictions.evaluations[partition]
    linear_scores = predictions.task.likelihood.linearize(evaluation.scores[model])
    totals = np.zeros(linear_scores.shape[1:])
    counts = (evaluation.folds >= 0).sum(axis=0)
    splits = list(evaluation.splits())
    fold_sizes = [is_tested.sum() for *_, is_tested in splits]
    standardizes = within_folds and np.median(fold_sizes) >= MIN_FOLD_SIZE
    for repeat, _, _, is_tested in splits:
        scores = linear_scores[repeat, is_tested]
        if standardizes:
            scores = (scores - scores.mean(axis=0)) / compute_score_scale(scores)
        totals[is_tested] += scores
    return evaluation.rows[counts > 0], totals[counts > 0] / counts[counts > 0, None]


def _test_image_score(scorer: Scorer, matrix: Array, rows: Array, scores: Array) -> Row:
    task = scorer.predictions.task
    likelihood = task.likelihood(task.values(scorer.predictions.targets[rows]))
    scores = (scores - scores.mean(axis=0)) / compute_score_scale(scores)
    without_image = fit_covariates(likelihood, matrix, scores, image_bounds=(0, 0))
    with_image = fit_covariates(likelihood, matrix, scores)
    coefficient = with_image.image_coefficient

    # The likelihood ratio, unlike Wald's test, stays valid when the image separates the classes.
    chi_squared = max(0.0, 2 * (without_image.loss - with_image.loss))
    # Every fitted column inflates it a little.
    chi_squared *= max(0.0, 1 - (np.linalg.matrix_rank(matrix) + 1) / len(rows))
    candidate_count = 1
    if scorer.has_folds:
        chi_squared /= CROSS_VALIDATED_NULL_VARIANCE
        candidate_count = len(scorer.candidates())  # the model was chosen on these predictions
    z = np.sign(coefficient) * np.sqrt(chi_squared)
    p = min(1.0, float(ndtr(-z)) * candidate_count)
    half_width = -ndtri(ALPHA / candidate_count) * coefficient / z if z else np.nan
    low = coefficient - half_width
    high = coefficient + half_width
    values: Row = {"count": len(rows), "coefficient": coefficient, "low": low, "high": high, "p": p}
    values["verdict"] = "adds" if p < ALPHA else "not shown"
    if likelihood.ratio_name and len(task.outputs) <= 2:
        ratios = np.exp(np.clip([coefficient, low, high], -20, 20))
        values |= estimate_columns("ratio", Estimate(*ratios.tolist()))
    return values
