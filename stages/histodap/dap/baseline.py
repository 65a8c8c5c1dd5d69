"""Predicts from the patients' covariates alone, and together with the image's score."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from histodap.compute.arrays import Array
from histodap.errors import HistodapError, format_list
from histodap.samples import INTERNAL, covariate
from histodap.stats.added_value import average_test_scores
from histodap.stats.covariate_model import build_design, compute_score_scale, fit_covariates
from histodap.stats.predictions import BASELINE, COMBINED, TRAIN_ONLY, Analysis, ModelKey
from histodap.tasks.numbers import NUMBER, is_measurement

MAX_LEVELS = 50
_FLEXIBLE_TERM_PENALTY = 2.0
"""Shrinks categories and curvature, so that a rare level does not spoil the predictions."""


def require_covariates(
    samples: pd.DataFrame, baseline: Sequence[str], subgroups: Sequence[str]
) -> None:
    """A baseline's must be in every partition, and a subgroup's in some."""
    for name in (*baseline, *subgroups):
        values = covariate(samples, name)
        known = values.groupby(samples.part).count()
        if not known.any() or (name in baseline and not known.all()):
            raise HistodapError(
                f"{format_list(known.index[known == 0])} has no values of {name!r}; list it under "
                "`covariates` in each dataset's source, or give `evaluate` each cohort's covariates"
            )
        # Each cohort's table is parsed separately, so one may hold numbers and another text.
        if values.dtype != float and is_measurement(texts := set(values.dropna())):
            non_numbers = sorted(text for text in texts if not NUMBER.fullmatch(text))
            raise HistodapError(
                f"the covariate {name!r} has both numbers and text such as "
                f"{format_list(map(repr, non_numbers))}; write it alike in every cohort"
            )
        if values.dtype != float and values.nunique() > MAX_LEVELS:
            raise HistodapError(f"{name!r} is not all numbers, and has over {MAX_LEVELS} values")


def add_baseline_models(predictions: Analysis, image_model: ModelKey) -> None:
    """Add the predictions of two models that differ only in the image's score as a term.

    Both are fitted on each training set. The image's scores there are out-of-fold ones.
    """
    task = predictions.task
    design = build_design(predictions.samples, predictions.settings.baseline)
    penalties = np.where(design.is_linear_term, 0, _FLEXIBLE_TERM_PENALTY)
    scored_rows, scores = average_test_scores(
        predictions, INTERNAL, image_model, within_folds=False
    )
    mean = scores.mean(axis=0)
    scale = compute_score_scale(scores)
    training_scores = np.zeros((len(predictions.samples), len(task.outputs)))
    training_scores[scored_rows] = (scores - mean) / scale
    # A negative coefficient could only exploit the differences between the folds' models.
    image_bounds = {
        ModelKey(BASELINE, design.matrix.shape[1]): (0.0, 0.0),
        image_model._replace(head=COMBINED): (0.0, None),
    }
    for partition in (INTERNAL, *predictions.externals):
        evaluation = predictions.evaluations[partition]
        test_scores = (task.likelihood.linearize(evaluation.scores[image_model]) - mean) / scale
        for model in image_bounds:
            evaluation.predicted[model] = np.full(evaluation.folds.shape, TRAIN_ONLY, np.int16)
            evaluation.scores[model] = np.zeros_like(evaluation.scores[image_model])
        for repeat, _, is_trained, is_tested in evaluation.splits():
            train = evaluation.rows[is_trained]
            if partition != INTERNAL:
                train = predictions.evaluations[INTERNAL].rows
            likelihood = task.likelihood(task.values(predictions.targets[train]))
            training_inputs = (design.matrix[train], training_scores[train])
            test_inputs = (
                design.matrix[evaluation.rows[is_tested]],
                test_scores[repeat, is_tested],
            )
            for model, bounds in image_bounds.items():
                fit = fit_covariates(likelihood, *training_inputs, penalties, bounds)
                scores = likelihood.to_scores(
                    fit.predict(*test_inputs), fit.predict(*training_inputs)
                )
                evaluation.scores[model][repeat, is_tested] = scores
                evaluation.predicted[model][repeat, is_tested] = _classify(
                    predictions, train, scores
                )


def _classify(predictions: Analysis, train: Array, scores: Array) -> Array:
    """The class index of each row of `scores`, which is 0 for a value or a risk."""
    output_count = scores.shape[1]
    if output_count > 1 and predictions.settings.class_weight == "balanced":
        scores = scores / np.bincount(predictions.targets[train], minlength=output_count).clip(1)
    return np.asarray(scores.argmax(axis=1))
